"""The `kerneljudge` command."""
