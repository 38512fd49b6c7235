"""The HTTP layer: routes, web pages, authentication, request limits and error responses.

Runs in the API process. Every request is untrusted until it has been authenticated and validated here.
"""
