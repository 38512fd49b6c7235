"""Run by Alembic, on the connection that `open_database` gives it."""

from alembic import context

from kerneljudge_api.db.schema import metadata

context.configure(
    connection=context.config.attributes["connection"], target_metadata=metadata, render_as_batch=True
)
with context.begin_transaction():
    context.run_migrations()
