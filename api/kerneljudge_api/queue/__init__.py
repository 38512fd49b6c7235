"""The job queue: lanes, the fair scheduler, leases, quotas and Redis wake-ups.

Runs in the API process. The queue itself is the `evaluations` table. Redis only wakes workers, and is trusted
with nothing.
"""
