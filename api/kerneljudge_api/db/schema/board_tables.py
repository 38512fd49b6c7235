"""The tables of problems, their leaderboards, and the re-scores and rulings that change those."""

from sqlalchemy import JSON, Boolean, Column, Double, Index, Table, Text

from kerneljudge_api.db.schema.columns import (
    BYTEWISE_TEXT,
    HASH,
    LABEL,
    NUMBER,
    WORD,
    UtcDateTime,
    identity_columns,
    metadata,
    reference,
    required,
)

problems = Table(
    "problems",
    metadata,
    Column("name", LABEL, primary_key=True),
    *(required(name, BYTEWISE_TEXT) for name in ("sort_key", "reversed_name")),
    Column("version", HASH),  # The current one. Null if the problem is retired, or has only a draft.
    Column("draft_version", HASH),
    *(required(name, Text) for name in ("summary", "entry")),
    *(Column(name, UtcDateTime) for name in ("opens_at", "closes_at")),
    Column("retired_at", UtcDateTime),  # Null unless users could see it until then.
    required("files", JSON),  # The version of its file in each kind of folder, as last read.
    required("is_pushed", Boolean),  # Whether a maintainer's push or retirement overrides those files.
    Index("ix_problems_order", "sort_key", "name"),
    *(Index(f"ix_problems_{name}", name) for name in ("reversed_name", "opens_at", "closes_at")),
)

problem_versions = Table(
    "problem_versions",
    metadata,
    Column("problem", LABEL, primary_key=True),
    Column("version", HASH, primary_key=True),
    required("created_at", UtcDateTime),
    required("was_public", Boolean),  # Whether users could read it when it stopped being current.
    required("reason", Text),
)

# The source of every problem version.
problem_texts = Table(
    "problem_texts",
    metadata,
    Column("version", HASH, primary_key=True),
    required("source", Text),
)

# Each result that has been its submitter's best on a board. It can be rebuilt from `evaluations`.
entries = Table(
    "entries",
    metadata,
    reference("evaluation", "evaluations", primary_key=True, autoincrement=False),
    required("problem", LABEL),
    required("problem_version", HASH),
    required("hardware", LABEL),
    required("is_best", Boolean),
    required("submitter", LABEL),
    required("submission_id", WORD),
    *(required(name, Double) for name in ("score", "speedup", "low", "high", "time_us")),
    required("timing_verified", Boolean),
    required("confirmed", Boolean),
    required("submitted_at", UtcDateTime),
    required("finished_at", UtcDateTime),
    Index("ix_entries_order", "problem", "is_best", "problem_version", "hardware", "score", "speedup"),
    Index("ix_entries_submitter", "problem", "problem_version", "hardware", "submitter", "is_best"),
)

# For each problem, the version whose boards are shown by default.
shown = Table(
    "shown",
    metadata,
    Column("problem", LABEL, primary_key=True),
    required("version", HASH),
    required("revision", NUMBER),  # Rises with any change to its boards. 0 until they are first built.
    Column("held_by", NUMBER),  # The re-score that has to end before another version is shown.
)

board_changes = Table(
    "board_changes",
    metadata,
    Column("number", NUMBER, primary_key=True),
    required("problem", LABEL),
    required("at", UtcDateTime),
    required("kind", WORD),
    required("reason", Text),
    Column("problem_version", HASH),
    Column("submitter", LABEL),
    Column("submission_id", WORD),
    Index("ix_board_changes_problem", "problem", "number"),
)

rescores = Table(
    "rescores",
    metadata,
    *identity_columns(),
    Column("idempotency_key", LABEL, unique=True),
    required("request", Text),
    required("status", WORD),
    required("total", NUMBER),
    Column("estimated_s", Double),
    Column("cursor", NUMBER),  # The last submission that it has queued; null once it has queued all.
    # After publishing or rolling back, the last submission that shows the change; null once all do.
    Column("applied_to", NUMBER),
    Column("published_at", UtcDateTime),
    Column("report", Text),
    Column("edits", Text),
)

rescore_items = Table(
    "rescore_items",
    metadata,
    reference("rescore", "rescores", primary_key=True),
    reference("submission", "submissions", is_owner=True, primary_key=True),
    reference("before", "evaluations", nullable=False),  # With `after`, its old and new evaluations.
    reference("after", "evaluations"),
    *(Index(f"ix_rescore_items_{name}", name) for name in ("submission", "before", "after")),
    Column("kind", WORD),
    Index("ix_rescore_items_kind", "rescore", "kind", "submission"),
)

# Disqualifications and reinstatements.
rulings = Table(
    "rulings",
    metadata,
    Column("number", NUMBER, primary_key=True),
    reference("submission", "submissions", nullable=False),
    required("action", WORD),
    required("reason", Text),
    required("at", UtcDateTime),
    Index("ix_rulings_submission", "submission"),
)

# The code that a disqualification covers, by `digest_of_code`.
disqualified_code = Table(
    "disqualified_code", metadata, Column("digest", HASH, primary_key=True), required("reason", Text)
)
