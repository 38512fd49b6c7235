"""The formats of SOL-ExecBench and of flashinfer-bench, which differ only in details.

A Definition with its Workloads becomes one of our problems, and a Solution becomes a request. The outcome of
each Workload is written as a Trace. Start at `datasets.convert`.
"""
