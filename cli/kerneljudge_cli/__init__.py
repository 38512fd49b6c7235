"""The `kerneljudge` command.

`app` lists the commands, `commands` implements them, and `local` runs a whole service on this machine. It
runs in the user's own process, and trusts its arguments and settings. It never imports torch or runs a
submission itself, and treats the names and messages in results as untrusted text.
"""
