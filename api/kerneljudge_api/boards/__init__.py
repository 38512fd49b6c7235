"""Leaderboards: the ranking rules, the stored entries, and the views that callers see.

Runs in the API process. It trusts stored results; submitters' names are untrusted text.
"""
