"""Running a whole service on this machine: the API in this process, and Redis and the workers as children.

The process is trusted: it opens the database and holds the workers' token. It never runs a submission itself.
"""
