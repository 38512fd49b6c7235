"""The dry run: a confined process without a GPU, which tries a submission on fake tensors.

It finds the failures that need no GPU, and compiles Triton's kernels for the candidate. It runs the problem's
code and the submission, so the worker trusts it no more than a candidate.
"""
