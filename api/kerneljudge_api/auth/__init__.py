"""Keys and permissions: who is calling, and what they may see and do.

Runs in the API process, and in the `keys` command. Nothing in a request is trusted until it is checked here.
"""
