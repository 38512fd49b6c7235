"""The timing of a case and its baselines: calibration, sampling, and taking disturbed samples again.

It runs in the worker process. No number from the candidate enters a time.
"""
