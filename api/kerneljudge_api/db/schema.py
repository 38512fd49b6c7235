"""The tables. A change here needs a revision in `migrations/versions`; a test holds the two together.

Rows refer to each other by `number`, which rises with time. Only `id` is ever shown.
"""

from datetime import UTC, datetime
from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Dialect,
    Double,
    Index,
    Integer,
    MetaData,
    String,
    Table,
    Text,
    TypeDecorator,
)


class UtcDateTime(TypeDecorator[datetime]):
    """SQLite forgets time zones, so times are stored in UTC without one."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


metadata = MetaData(naming_convention={"pk": "pk_%(table_name)s", "uq": "uq_%(column_0_label)s"})

_NUMBER = BigInteger().with_variant(Integer, "sqlite")  # Which counts up only for that very type.
_LABEL, _WORD, _HASH = String(200), String(32), String(64)

LIVE = 0
"""The `rescore` of an evaluation that belongs to none."""
OUTCOME = ("verdict", "problem_version", "hardware", "evaluator", "score", "speedup")
"""What is copied from a result to its evaluation, and from the current evaluation to its submission."""


def _required(name: str, kind: Any, **options: Any) -> Column[Any]:
    return Column(name, kind, nullable=False, **options)


def _identity() -> list[Column[Any]]:
    number = Column("number", _NUMBER, primary_key=True)
    return [number, _required("id", _WORD, unique=True), _required("created_at", UtcDateTime)]


def _outcome() -> list[Column[Any]]:
    kinds: tuple[Any, ...] = (_WORD, _HASH, _LABEL, _HASH, Double(), Double())
    return [Column(name, kind) for name, kind in zip(OUTCOME, kinds, strict=True)]


submissions = Table(
    "submissions",
    metadata,
    *_identity(),
    _required("status", _WORD),
    Column("finished_at", UtcDateTime),
    Column("idempotency_key", _LABEL, unique=True),
    Column("problem", _LABEL),
    _required("submitter", _LABEL),
    _required("tags", JSON),
    _required("competes", Boolean),
    Column("batch", _NUMBER),
    Column("disqualified", Text),
    Column("evaluation", _NUMBER),  # The one whose result it shows.
    *_outcome(),
    *(Index(f"ix_submissions_{n}", n, "number") for n in ("problem", "submitter", "verdict", "hardware")),
)

requests = Table(  # Apart, since changing a row writes all of it again.
    "requests",
    metadata,
    Column("submission", _NUMBER, primary_key=True, autoincrement=False),
    _required("request", Text),
)

tags = Table(
    "tags",
    metadata,
    Column("tag", _LABEL, primary_key=True),
    Column("submission", _NUMBER, primary_key=True),
    sqlite_with_rowid=False,
)

evaluations = Table(
    "evaluations",
    metadata,
    *_identity(),
    _required("submission", _NUMBER),
    Column("problem", _LABEL),
    _required("purpose", _WORD),
    _required("rescore", _NUMBER),
    Column("confirms", _NUMBER),
    _required("priority", Integer),
    _required("status", _WORD),
    Column("finished_at", UtcDateTime),
    _required("seed", _HASH),
    _required("attempts", Integer),
    Column("lease_until", UtcDateTime),
    Column("wanted_hardware", _LABEL),
    Column("wanted_version", _HASH),
    _required("counts", Boolean),  # At most one does for each submission and re-score.
    _required("confirmed", Boolean),
    _required("ranked", Boolean),
    *_outcome(),
    Column("low", Double),
    Column("high", Double),
    Column("time_us", Double),
    Column("timing_verified", Boolean),
    Column("result", Text),
    Column("line", Text),  # As `lines.Line` writes it.
    Column("holder", Text),  # The worker of its latest attempt.
    Column("running_on", _LABEL),
    Column("started_at", UtcDateTime),
    _required("failures", Integer, server_default="0"),  # Attempts that a worker gave up.
    _required("losses", Integer, server_default="0"),  # Attempts during which the worker fell silent.
    Column("code_is_source", Boolean),
    Column("extracted_code", Text),  # What was judged, if that was not the source as it is.
    Column("is_overturned", Boolean),  # Whether workers may no longer repeat its result from their caches.
    Index("ix_evaluations_line", "status", "line", "number"),
    Index("ix_evaluations_queue", "status", "priority", "number"),
    Index("ix_evaluations_submission", "submission", "rescore"),
    Index("ix_evaluations_board", "problem", "problem_version", "hardware"),
    Index("ix_evaluations_rescore", "rescore", "status"),
)

problem_texts = Table(  # For replays and second measurements after an edit.
    "problem_texts",
    metadata,
    Column("version", _HASH, primary_key=True),
    _required("source", Text),
)

entries = Table(  # Each result that has been its submitter's best. It can be rebuilt from `evaluations`.
    "entries",
    metadata,
    Column("evaluation", _NUMBER, primary_key=True, autoincrement=False),
    _required("problem", _LABEL),
    _required("problem_version", _HASH),
    _required("hardware", _LABEL),
    _required("is_best", Boolean),
    _required("submitter", _LABEL),
    _required("submission_id", _WORD),
    *(_required(name, Double) for name in ("score", "speedup", "low", "high", "time_us")),
    _required("timing_verified", Boolean),
    _required("confirmed", Boolean),
    _required("submitted_at", UtcDateTime),
    _required("finished_at", UtcDateTime),
    Index("ix_entries_order", "problem", "is_best", "problem_version", "hardware", "score", "speedup"),
    Index("ix_entries_submitter", "problem", "problem_version", "hardware", "submitter", "is_best"),
)

shown = Table(  # The version of each problem whose boards are shown by default.
    "shown",
    metadata,
    Column("problem", _LABEL, primary_key=True),
    _required("version", _HASH),
    _required("revision", _NUMBER),  # Rises with any change to its boards. 0 until they are first built.
    Column("held_by", _NUMBER),  # The re-score that has to end before another version is shown.
)

batches = Table(
    "batches",
    metadata,
    *_identity(),
    Column("idempotency_key", _LABEL, unique=True),
    _required("digest", _HASH),
    Column("owner", _LABEL),
    _required("is_cancelled", Boolean),
    _required("last_turn", _NUMBER),
)

batch_items = Table(
    "batch_items",
    metadata,
    Column("batch", _NUMBER, primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("submission", _NUMBER, unique=True),
    Column("error", Text),
    Column("turn", _NUMBER),  # Its place in the order of finishing.
    Index("ix_batch_items_turn", "batch", "turn"),
)

rescores = Table(
    "rescores",
    metadata,
    *_identity(),
    Column("idempotency_key", _LABEL, unique=True),
    _required("request", Text),
    _required("status", _WORD),
    _required("total", _NUMBER),
    Column("estimated_s", Double),
    Column("cursor", _NUMBER),  # The last submission that it has queued; null once it has queued all.
    Column("published_at", UtcDateTime),
    Column("report", Text),
)

rescore_items = Table(
    "rescore_items",
    metadata,
    Column("rescore", _NUMBER, primary_key=True),
    Column("submission", _NUMBER, primary_key=True),
    _required("before", _NUMBER),
    Column("after", _NUMBER),
    Column("kind", _WORD),
    Index("ix_rescore_items_kind", "rescore", "kind", "submission"),
)

rulings = Table(
    "rulings",
    metadata,
    Column("number", _NUMBER, primary_key=True),
    _required("submission", _NUMBER),
    _required("action", _WORD),
    _required("reason", Text),
    _required("at", UtcDateTime),
    Index("ix_rulings_submission", "submission"),
)

keys = Table(
    "keys",
    metadata,
    *_identity(),
    _required("digest", _HASH, unique=True),
    *(_required(name, _LABEL) for name in ("name", "team")),
    _required("role", _WORD),
    Column("revoked_at", UtcDateTime),
    *(Column(name, Integer) for name in ("per_minute", "max_queued", "gpu_s_per_day")),
    *(_required(name, Double) for name in ("rate_due", "gpu_due", "gpu_s_used")),
)

actions = Table(
    "actions",
    metadata,
    Column("number", _NUMBER, primary_key=True),
    _required("at", UtcDateTime),
    *(_required(name, Text) for name in ("by", "action", "target", "detail")),
)

workers = Table(
    "workers",
    metadata,
    Column("holder", Text, primary_key=True),
    _required("hardware", _LABEL),
    _required("seen_at", UtcDateTime),
    _required("report", Text),
)

teams = Table("teams", metadata, Column("name", Text, primary_key=True), _required("served_ns", BigInteger))

state = Table(  # One row, by which each API process learns of the others' changes.
    "state",
    metadata,
    Column("number", Integer, primary_key=True, autoincrement=False),
    *(_required(name, _NUMBER) for name in ("keys_revision", "catalogue_revision")),
    _required("catalogue", JSON),  # The version of each problem in force.
)
