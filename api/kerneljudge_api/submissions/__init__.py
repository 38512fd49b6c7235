"""Stored submissions: adding, finding, cancelling and moderating them, singly or in batches.

Runs in the API process. It trusts its callers to have checked permissions, and never runs the stored source.
"""
