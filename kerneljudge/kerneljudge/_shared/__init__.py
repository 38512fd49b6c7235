"""Internal code that the API, the workers and the command share: files, logs, CSV and hardware names.

It runs in whichever process imports it. Paths and settings are the operator's and are trusted. Text that goes
into a CSV cell or a log line is not.
"""
