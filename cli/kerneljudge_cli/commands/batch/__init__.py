"""The `batch` and `batches` commands, which judge many kernels and follow their progress.

They run in the user's process, and send the kernels to a service without running them.
"""
