"""The checks of a candidate's outputs against the expected ones.

The referee runs them. The outputs are untrusted, and may hold any bytes. `checker` is the entry point.
"""
