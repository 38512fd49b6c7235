"""The `sweep` command, which runs a problem's whole range of sizes and makes a table and a plot.

It runs in the user's process. A service runs the submissions, and only CUTLASS's profiler is run here.
"""
