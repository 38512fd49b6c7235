"""The JSON routes: those under /v1, and /healthz and /metrics.

Runs in the API process. Requests are untrusted; `app.py` puts each router behind an authentication check.
"""
