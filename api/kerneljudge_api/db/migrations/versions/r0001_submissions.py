"""Create the submissions table."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "submissions",
        sa.Column("id", sa.String(32), nullable=False),
        sa.Column("status", sa.String(16), nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.Column("finished_at", sa.DateTime),
        sa.Column("idempotency_key", sa.String(200)),
        sa.Column("request", sa.Text, nullable=False),
        sa.Column("problem", sa.String(200)),
        sa.Column("submitter", sa.String(200), nullable=False),
        sa.Column("tags", sa.JSON, nullable=False),
        sa.Column("wanted_hardware", sa.String(200)),
        sa.Column("seed", sa.String(64), nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("lease_until", sa.DateTime),
        sa.Column("result", sa.JSON),
        sa.Column("ranked", sa.Boolean, nullable=False),
        sa.Column("problem_version", sa.String(64)),
        sa.Column("hardware", sa.String(200)),
        sa.Column("score", sa.Double),
        sa.Column("speedup", sa.Double),
        sa.PrimaryKeyConstraint("id", name="pk_submissions"),
        sa.UniqueConstraint("idempotency_key", name="uq_submissions_idempotency_key"),
    )
    op.create_index("ix_submissions_status", "submissions", ["status", "created_at"])
    op.create_index(
        "ix_submissions_board", "submissions", ["problem", "problem_version", "ranked", "hardware"]
    )
