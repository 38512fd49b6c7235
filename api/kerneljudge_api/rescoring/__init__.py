"""Re-scores: judging stored submissions again, reporting what changes, and publishing it.

Runs in the API process, on behalf of maintainers, whom the routes have already authenticated.
"""
