"""The data models that cross the HTTP API: requests, submissions, results, leaderboards and keys.

Clients, the API and workers all import them, and each validates what it receives against them. Their
docstrings become the descriptions in the OpenAPI schema.
"""
