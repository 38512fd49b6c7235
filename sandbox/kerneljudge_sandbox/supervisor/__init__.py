"""The trusted, unconfined code that starts, limits, freezes and kills the confined processes.

It runs in three processes. The worker runs `launcher` and `kill_tracer`, which must not import torch. The
worker's child runs `fork_server`. For each confined process the fork server forks a `keeper`, which uses
`resource_usage` and `process_tree`. The three trust each other, and nothing that a confined process says.
"""
