"""The candidate's hooks into the ways of compiling a kernel. `adapters.backends` describes those ways.

The hooks tell the worker and the kernel profiler what is built. They confine nothing and can be bypassed: a
submission that does so is still in its sandbox, and has no kernel that counts as its own.
"""
