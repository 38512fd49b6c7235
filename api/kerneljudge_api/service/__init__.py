"""The `Service`, through which routes read and write the database, and the state that it keeps in memory.

Runs in the API process. It trusts its callers to have checked permissions.
"""
