"""The job queue: lanes, the fair scheduler, the RQ queues, leases, quotas and the workers' state.

Runs in the API process. The `evaluations` table records every job, and Redis holds the next few for each kind
of worker. Redis is trusted with nothing, and may lose its data at any moment.
"""
