"""Building `load_inline` extensions without parsing torch's headers. docs/builds.md explains how."""
