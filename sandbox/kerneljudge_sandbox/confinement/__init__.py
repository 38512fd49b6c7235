"""Confinement: dropping a process's rights with namespaces, resource limits, Landlock and seccomp.

Each confined process applies it to itself, just after it is forked and before it receives any untrusted code.
It trusts the policy, which comes from the worker. Other processes also import `policy` and `linux`, so
nothing here imports torch.
"""
