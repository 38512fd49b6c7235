"""The commands, one module or folder for each group.

They run in the user's process. Each imports the API or the worker only when it runs, so that the others start
quickly and work without the `worker` extra.
"""
