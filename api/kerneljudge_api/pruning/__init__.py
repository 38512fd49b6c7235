"""Pruning: deleting old submissions, but none that a board, a ruling or a rollback needs.

Runs in the API process, on behalf of maintainers, whom the route has already authenticated, or on a schedule.
"""
