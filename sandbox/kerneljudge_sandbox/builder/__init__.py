"""The builder: the confined, single-use process that compiles one `load_inline` extension.

It has no GPU, and its compilers' input is untrusted. It never loads the library that it builds. `main` is the
entry point, and `thin` is the fast way to compile.
"""
