"""The job loop and all else that faces the API: leases, heartbeats, wake-ups, health and the fingerprint.

It runs in the worker process. It trusts the API, and takes nothing from Redis but a wake-up.
"""
