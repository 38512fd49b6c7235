"""The API's side of the worker protocol: heartbeats, leases, results and the workers' status.

Runs in the API process. An authenticated worker is trusted to give verdicts, but only for jobs that it holds.
"""
