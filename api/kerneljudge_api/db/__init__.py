"""The database (SQLite or PostgreSQL): tables, transactions, migrations and backups.

Runs in the API process, and in the commands that open the database directly. Workers never reach it. It holds
the secret seeds and everybody's source.
"""
