"""Alembic revisions, applied whenever the database is opened."""
