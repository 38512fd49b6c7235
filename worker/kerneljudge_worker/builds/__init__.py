"""Builds of a submission's extensions: the build cache, the builders and the support library.

It runs in the worker process. A builder compiles untrusted code, so what it returns is checked, and is never
loaded here.
"""
