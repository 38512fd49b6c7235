"""Add keys, the log of actions and the workers, and give each evaluation a line and a holder."""

import json

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_NUMBER = sa.BigInteger().with_variant(sa.Integer, "sqlite")
_LABEL, _WORD = sa.String(200), sa.String(32)


def upgrade() -> None:
    _create_access()
    _create_fleet()
    for name, kind in (("line", sa.Text), ("holder", sa.Text), ("running_on", _LABEL)):
        op.add_column("evaluations", sa.Column(name, kind))
    op.add_column("evaluations", sa.Column("started_at", sa.DateTime))
    for name in ("failures", "losses"):
        op.add_column("evaluations", sa.Column(name, sa.Integer, nullable=False, server_default="0"))
    _line_up()
    op.create_index("ix_evaluations_line", "evaluations", ["status", "line", "number"])


def _create_access() -> None:
    op.create_table(
        "keys",
        sa.Column("number", _NUMBER, primary_key=True),
        sa.Column("id", _WORD, nullable=False, unique=True),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.Column("digest", sa.String(64), nullable=False, unique=True),
        *(sa.Column(name, _LABEL, nullable=False) for name in ("name", "team")),
        sa.Column("role", _WORD, nullable=False),
        sa.Column("revoked_at", sa.DateTime),
        *(sa.Column(name, sa.Integer) for name in ("per_minute", "max_queued", "gpu_s_per_day")),
        *(sa.Column(name, sa.Double, nullable=False) for name in ("rate_due", "gpu_due", "gpu_s_used")),
    )
    op.create_table(
        "actions",
        sa.Column("number", _NUMBER, primary_key=True),
        sa.Column("at", sa.DateTime, nullable=False),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("by", "action", "target", "detail")),
    )


def _create_fleet() -> None:
    op.create_table(
        "workers",
        sa.Column("holder", sa.Text, primary_key=True),
        sa.Column("hardware", _LABEL, nullable=False),
        sa.Column("seen_at", sa.DateTime, nullable=False),
        sa.Column("report", sa.Text, nullable=False),
    )
    op.create_table(
        "teams",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("served_ns", sa.BigInteger, nullable=False),
    )
    state = op.create_table(
        "state",
        sa.Column("number", sa.Integer, primary_key=True, autoincrement=False),
        *(sa.Column(name, _NUMBER, nullable=False) for name in ("keys_revision", "catalogue_revision")),
        sa.Column("catalogue", sa.JSON, nullable=False),
    )
    op.bulk_insert(state, [{"number": 1, "keys_revision": 0, "catalogue_revision": 0, "catalogue": {}}])


def _line_up() -> None:
    """What is not finished joins the team of those without a name, held by the workers' common token."""
    db = op.get_bind()
    table = sa.table(
        "evaluations", *map(sa.column, ("status", "priority", "wanted_hardware", "line", "holder"))
    )
    unfinished = table.c.status.in_(["queued", "running"])
    kinds = sa.select(table.c.priority, table.c.wanted_hardware).where(unfinished).distinct()
    for priority, hardware in db.execute(kinds).all():
        line = json.dumps(["", None, priority, hardware], ensure_ascii=False, separators=(",", ":"))
        own = unfinished & (table.c.priority == priority) & (table.c.wanted_hardware == hardware)
        db.execute(sa.update(table).where(own).values(line=line, holder=":"))
