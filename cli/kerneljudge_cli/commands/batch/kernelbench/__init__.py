"""Judging a KernelBench run folder, and writing the files and metrics that KernelBench itself produces.

It runs in the user's process, and sends the samples to a service without running them.
"""
