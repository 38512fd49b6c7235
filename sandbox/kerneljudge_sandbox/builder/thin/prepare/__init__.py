"""The program that builds the support library and the header index, once for each toolchain.

The worker starts it as a separate, unconfined process. It trusts the installed torch and compilers, and never
sees a submission's code.
"""
