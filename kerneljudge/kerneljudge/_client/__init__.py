"""The implementation of `Client` and `AsyncClient`.

`calls` describes each route, `sync` and `asynchronous` send those calls, `retry` decides when to send one
again, and `transport` turns HTTP failures into our exceptions. It runs in the caller's process, and validates
every answer against its model.
"""
