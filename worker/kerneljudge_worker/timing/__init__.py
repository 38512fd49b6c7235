"""The timing of a case: calibration, sampling, interference from other evaluations, and the audit.

It runs in the worker process. A time from the candidate is only a claim, which is held against the outside
clock.
"""
