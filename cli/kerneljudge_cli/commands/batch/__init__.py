"""Judging a KernelBench run folder."""
