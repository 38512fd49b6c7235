"""The back ends: the ways in which a submission can write and compile a kernel.

`interface` says what a back end is, and `registry` lists them. Nothing here imports torch or the library that
it describes, so the worker and the command can read the list too.

To add one, write its module, list it in `registry`, and give it an extra and an example.
"""
