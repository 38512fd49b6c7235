"""The worker: it takes jobs, leads each evaluation through its phases, and scores it.

All of this package runs in the worker process, which holds the worker's key and is not confined. So it never
imports torch, and never runs a submission or a problem's code: confined processes do that.

Each layer imports only those after it: main, jobs, evaluation, timing, rounds, device, builds.
"""
