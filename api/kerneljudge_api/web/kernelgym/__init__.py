"""The routes of KernelGYM's server that its training client uses, served from ordinary submissions.

Runs in the API process. Requests are untrusted, as on every other route.
"""
