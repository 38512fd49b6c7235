"""The device that evaluations share: its lock, its memory, and the confined processes that run on it.

It runs in the worker process, and trusts the driver and the host but none of the processes that it starts.
"""
