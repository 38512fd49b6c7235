"""Stored submissions: adding, finding, finishing, cancelling and moderating them, and answering repeats.

Runs in the API process. It trusts its callers to have checked permissions, and never runs the stored source.
"""
