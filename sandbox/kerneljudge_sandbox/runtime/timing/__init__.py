"""Timing a call on a GPU from another process.

The process that makes the call queues it behind a `gate`, and the other reads the `clock`. They signal to
each other through `sync_flags`. The referee times the submission in this way, and the baseline timer times
the referee's baselines.
"""
