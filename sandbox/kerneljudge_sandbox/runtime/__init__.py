"""The code that more than one kind of confined process uses.

Most of it is shared by the referee and the candidate, so that both make their calls in the same
way. The builder uses `compiler_log`, `cpp_scanner`, `importing` and `tracebacks`. It holds no secret. A
submission can rewrite the candidate's copy of it, so the referee relies only on its own.
"""
