"""Record what each evaluation judged and what judged it, so that the API can answer repeated submissions."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("evaluations", sa.Column("digest", sa.String(64)))
    op.add_column("evaluations", sa.Column("fingerprint", sa.String(64)))
    op.add_column("evaluations", sa.Column("is_rankable", sa.Boolean))
    op.create_index("ix_evaluations_digest", "evaluations", ["digest", "status", "fingerprint"])
    op.add_column("workers", sa.Column("fingerprint", sa.String(64)))
    op.add_column("workers", sa.Column("ready_until", sa.DateTime))
