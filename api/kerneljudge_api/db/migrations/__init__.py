"""The Alembic revisions, which are applied whenever the database is opened."""
