"""The job loop and all else that faces the API and Redis: RQ, heartbeats, health and the fingerprint.

It runs in the worker process. It trusts the API, and takes nothing from Redis but a job's id.
"""
