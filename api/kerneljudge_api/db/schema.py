"""The tables.

A change here needs a revision in `migrations/versions`; a test checks that the two agree. Rows refer to each
other by `number`, which rises with time. Only `id` is ever shown to callers.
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
    """A column type for aware times. SQLite drops time zones, so they are stored in UTC without one."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


metadata = MetaData(naming_convention={"pk": "pk_%(table_name)s", "uq": "uq_%(column_0_label)s"})

_NUMBER = BigInteger().with_variant(Integer, "sqlite")  # SQLite auto-increments only INTEGER.
_LABEL, _WORD, _HASH = String(200), String(32), String(64)
_BYTEWISE_TEXT = Text().with_variant(Text(collation="C"), "postgresql")  # It sorts alike in any locale.

NO_RESCORE = 0
"""The value of `evaluations.rescore` for an evaluation that is not part of a re-score."""
OUTCOME_COLUMNS = ("verdict", "problem_version", "hardware", "evaluator", "score", "speedup")
"""The columns copied from a result to its evaluation, and from the current evaluation to its submission."""


def _required(name: str, kind: Any, **options: Any) -> Column[Any]:
    return Column(name, kind, nullable=False, **options)


def _identity_columns() -> list[Column[Any]]:
    number = Column("number", _NUMBER, primary_key=True)
    return [number, _required("id", _WORD, unique=True), _required("created_at", UtcDateTime)]


def _outcome_columns() -> list[Column[Any]]:
    kinds: tuple[Any, ...] = (_WORD, _HASH, _LABEL, _HASH, Double(), Double())
    return [Column(name, kind) for name, kind in zip(OUTCOME_COLUMNS, kinds, strict=True)]


submissions = Table(
    "submissions",
    metadata,
    *_identity_columns(),
    _required("status", _WORD),
    Column("finished_at", UtcDateTime),
    Column("idempotency_key", _LABEL, unique=True),
    Column("problem", _LABEL),
    _required("submitter", _LABEL),
    _required("tags", JSON),
    Column("metadata", JSON(none_as_null=True)),
    _required("competes", Boolean),
    Column("batch", _NUMBER),
    Column("disqualified", Text),
    Column("unranked", _WORD),
    Column("source_digest", _HASH),  # `digest_of_code` of its request.
    Column("code_digest", _HASH),  # The same with the code that was judged, if that differs from the source.
    Column("evaluation", _NUMBER),  # The current evaluation, whose result the submission shows.
    *_outcome_columns(),
    *(Index(f"ix_submissions_{n}", n, "number") for n in ("problem", "submitter", "verdict", "hardware")),
)

# Each submission's request as JSON. It has its own table because updating a row rewrites all of it.
requests = Table(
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

# Each judging of a submission. The rows that are queued or running are the job queue.
evaluations = Table(
    "evaluations",
    metadata,
    *_identity_columns(),
    _required("submission", _NUMBER),
    Column("problem", _LABEL),
    _required("purpose", _WORD),
    _required("rescore", _NUMBER),
    Column("confirms", _NUMBER),  # For a second measurement, the evaluation that it checks.
    _required("priority", Integer),
    _required("status", _WORD),
    Column("finished_at", UtcDateTime),
    _required("seed", _HASH),
    _required("attempts", Integer),
    Column("lease_until", UtcDateTime),
    Column("wanted_hardware", _LABEL),
    Column("wanted_version", _HASH),  # Null means the problem's current one, when the job is leased.
    # Whether its result is the one to use. At most one counts for each submission and re-score.
    _required("counts", Boolean),
    _required("confirmed", Boolean),
    _required("ranked", Boolean),
    *_outcome_columns(),
    Column("low", Double),  # With `high`, the ends of the speed-up's interval.
    Column("high", Double),
    Column("time_us", Double),
    Column("timing_verified", Boolean),
    Column("result", Text),
    Column("line", Text),  # Its lane in the queue, as `Lane.text`.
    Column("holder", Text),  # The worker of its latest attempt.
    Column("running_on", _LABEL),  # That worker's hardware.
    Column("started_at", UtcDateTime),
    _required("failures", Integer, server_default="0"),  # Attempts that a worker reported as failed.
    _required("losses", Integer, server_default="0"),  # Attempts whose worker stopped responding.
    Column("code_is_source", Boolean),
    Column("extracted_code", Text),  # The code that was judged, if it differs from the source.
    Column("is_overturned", Boolean),  # Whether its result is barred from being repeated.
    # Equal submissions have the same one. A job that has to run has none until it is judged.
    Column("digest", _HASH),
    Column("fingerprint", _HASH),  # That of the worker that judges it. A repeated result has none.
    Column("is_rankable", Boolean),  # The result's `ranked` as its worker gave it.
    Index("ix_evaluations_line", "status", "line", "number"),
    Index("ix_evaluations_queue", "status", "priority", "number"),
    Index("ix_evaluations_submission", "submission", "rescore"),
    Index("ix_evaluations_board", "problem", "problem_version", "hardware"),
    Index("ix_evaluations_rescore", "rescore", "status"),
    Index("ix_evaluations_digest", "digest", "status", "fingerprint"),
)

problems = Table(
    "problems",
    metadata,
    Column("name", _LABEL, primary_key=True),
    *(_required(name, _BYTEWISE_TEXT) for name in ("sort_key", "reversed_name")),
    Column("version", _HASH),  # The current one. Null if the problem is retired, or has only a draft.
    Column("draft_version", _HASH),
    *(_required(name, Text) for name in ("summary", "entry")),
    *(Column(name, UtcDateTime) for name in ("opens_at", "closes_at")),
    Column("retired_at", UtcDateTime),  # Null unless users could see it until then.
    _required("files", JSON),  # The version of its file in each kind of folder, as last read.
    _required("is_pushed", Boolean),  # Whether a maintainer's push or retirement overrides those files.
    Index("ix_problems_order", "sort_key", "name"),
    *(Index(f"ix_problems_{name}", name) for name in ("reversed_name", "opens_at", "closes_at")),
)

problem_versions = Table(
    "problem_versions",
    metadata,
    Column("problem", _LABEL, primary_key=True),
    Column("version", _HASH, primary_key=True),
    _required("created_at", UtcDateTime),
    _required("was_public", Boolean),  # Whether users could read it when it stopped being current.
    _required("reason", Text),
)

# The source of every problem version.
problem_texts = Table(
    "problem_texts",
    metadata,
    Column("version", _HASH, primary_key=True),
    _required("source", Text),
)

# Each result that has been its submitter's best on a board. It can be rebuilt from `evaluations`.
entries = Table(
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

# For each problem, the version whose boards are shown by default.
shown = Table(
    "shown",
    metadata,
    Column("problem", _LABEL, primary_key=True),
    _required("version", _HASH),
    _required("revision", _NUMBER),  # Rises with any change to its boards. 0 until they are first built.
    Column("held_by", _NUMBER),  # The re-score that has to end before another version is shown.
)

board_changes = Table(
    "board_changes",
    metadata,
    Column("number", _NUMBER, primary_key=True),
    _required("problem", _LABEL),
    _required("at", UtcDateTime),
    _required("kind", _WORD),
    _required("reason", Text),
    Column("problem_version", _HASH),
    Column("submitter", _LABEL),
    Column("submission_id", _WORD),
    Index("ix_board_changes_problem", "problem", "number"),
)

batches = Table(
    "batches",
    metadata,
    *_identity_columns(),
    Column("idempotency_key", _LABEL, unique=True),
    _required("digest", _HASH),
    Column("owner", _LABEL),
    _required("is_cancelled", Boolean),
    _required("last_turn", _NUMBER),  # The highest `batch_items.turn` given so far.
)

batch_items = Table(
    "batch_items",
    metadata,
    Column("batch", _NUMBER, primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("submission", _NUMBER, unique=True),
    Column("error", Text),
    Column("turn", _NUMBER),  # Rises in the order in which items finish. It is the paging cursor.
    Index("ix_batch_items_turn", "batch", "turn"),
)

rescores = Table(
    "rescores",
    metadata,
    *_identity_columns(),
    Column("idempotency_key", _LABEL, unique=True),
    _required("request", Text),
    _required("status", _WORD),
    _required("total", _NUMBER),
    Column("estimated_s", Double),
    Column("cursor", _NUMBER),  # The last submission that it has queued; null once it has queued all.
    Column("published_at", UtcDateTime),
    Column("report", Text),
    Column("edits", Text),
)

rescore_items = Table(
    "rescore_items",
    metadata,
    Column("rescore", _NUMBER, primary_key=True),
    Column("submission", _NUMBER, primary_key=True),
    _required("before", _NUMBER),  # With `after`, the submission's old and new evaluations.
    Column("after", _NUMBER),
    Column("kind", _WORD),
    Index("ix_rescore_items_kind", "rescore", "kind", "submission"),
)

# Disqualifications and reinstatements.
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

# The code that a disqualification covers, by `digest_of_code`.
disqualified_code = Table(
    "disqualified_code", metadata, Column("digest", _HASH, primary_key=True), _required("reason", Text)
)

# The browsers that are signed in, each by the hash of its cookie, with the hash of its key.
sign_ins = Table(
    "sign_ins",
    metadata,
    Column("digest", _HASH, primary_key=True),
    _required("key_digest", _HASH),
    _required("expires_at", UtcDateTime),
)

keys = Table(
    "keys",
    metadata,
    *_identity_columns(),
    _required("digest", _HASH, unique=True),
    *(_required(name, _LABEL) for name in ("name", "team")),
    _required("role", _WORD),
    Column("revoked_at", UtcDateTime),
    *(Column(name, Integer) for name in ("per_minute", "max_queued", "gpu_s_per_day")),
    *(_required(name, Double) for name in ("rate_due", "gpu_due", "gpu_s_used")),
)

# The log of what maintainers have done.
actions = Table(
    "actions",
    metadata,
    Column("number", _NUMBER, primary_key=True),
    _required("at", UtcDateTime),
    *(_required(name, Text) for name in ("by", "action", "target", "detail")),
)

# Each worker's latest heartbeat.
workers = Table(
    "workers",
    metadata,
    Column("holder", Text, primary_key=True),
    _required("hardware", _LABEL),
    _required("seen_at", UtcDateTime),
    _required("report", Text),
    Column("fingerprint", _HASH),
    Column("ready_until", UtcDateTime),  # How long it counts as taking jobs, if it does.
)

# When the scheduler last gave each team a slot.
teams = Table("teams", metadata, Column("name", Text, primary_key=True), _required("served_ns", BigInteger))

# A single row, from which each API process learns of the others' changes.
state = Table(
    "state",
    metadata,
    Column("number", Integer, primary_key=True, autoincrement=False),
    *(_required(name, _NUMBER) for name in ("keys_revision", "catalogue_revision")),
)
