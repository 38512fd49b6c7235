"""The tables of what users send, and of its evaluations."""

from enum import StrEnum

from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    Table,
    Text,
)

from kerneljudge_api.db.schema.columns import (
    HASH,
    LABEL,
    NUMBER,
    WORD,
    UtcDateTime,
    identity_columns,
    metadata,
    outcome_columns,
    reference,
    required,
    sparse_index,
)


class BatchStage(StrEnum):
    """How far the storing of a batch has come. It takes many transactions, and others' go between them."""

    STORING = "storing"
    """Its items are being stored as `HELD`. If that does not end, it is discarded."""
    DISCARDED = "discarded"
    """Its items are being deleted."""
    ACCEPTED = "accepted"
    """All of it is stored, and its items are being queued."""


submissions = Table(
    "submissions",
    metadata,
    *identity_columns(),
    required("status", WORD),
    Column("finished_at", UtcDateTime),
    Column("idempotency_key", LABEL, unique=True),
    Column("problem", LABEL),
    required("submitter", LABEL),
    required("tags", JSON),
    Column("metadata", JSON(none_as_null=True)),
    required("competes", Boolean),
    reference("batch", "batches"),
    Column("disqualified", Text),
    Column("unranked", WORD),
    Column("source_digest", HASH),  # `digest_of_code` of its request.
    Column("code_digest", HASH),  # The same with the code that was judged, if that differs from the source.
    reference("evaluation", "evaluations"),  # The current evaluation, whose result the submission shows.
    *outcome_columns(),
    *(Index(f"ix_submissions_{n}", n, "number") for n in ("problem", "submitter", "verdict", "hardware")),
    sparse_index("submissions", "batch", "number"),
    sparse_index("submissions", "evaluation"),
)

# Each source, reference, file and extracted code, once however often it was sent.
texts = Table(
    "texts",
    metadata,
    Column("number", NUMBER, primary_key=True),
    required("digest", HASH, unique=True),
    required("content", LargeBinary),  # UTF-8. PostgreSQL's text cannot hold a NUL character.
)

# Each submission's request as JSON, with a text's number in place of each text.
requests = Table(
    "requests",
    metadata,
    reference("submission", "submissions", is_owner=True, primary_key=True, autoincrement=False),
    required("request", Text),
)

# The texts that each request names.
request_texts = Table(
    "request_texts",
    metadata,
    reference("submission", "submissions", is_owner=True, primary_key=True),
    reference("text", "texts", primary_key=True),
    Index("ix_request_texts_text", "text"),
    sqlite_with_rowid=False,
)

tags = Table(
    "tags",
    metadata,
    Column("tag", LABEL, primary_key=True),
    reference("submission", "submissions", is_owner=True, primary_key=True),
    Index("ix_tags_submission", "submission"),
    sqlite_with_rowid=False,
)

# Each judging of a submission. One that is not finished is a job.
evaluations = Table(
    "evaluations",
    metadata,
    *identity_columns(),
    reference("submission", "submissions", is_owner=True, nullable=False),
    Column("problem", LABEL),
    required("purpose", WORD),
    required("rescore", NUMBER),
    reference("confirms", "evaluations"),  # For a second measurement, the evaluation that it checks.
    required("priority", Integer),
    required("status", WORD),
    Column("finished_at", UtcDateTime),
    required("seed", HASH),  # For a repeated result, the original's. Empty if that is not known.
    required("attempts", Integer),
    Column("wanted_hardware", LABEL),
    Column("wanted_version", HASH),  # Null means the problem's current one, when the job is leased.
    # Whether its result is the one to use. At most one counts for each submission and re-score.
    required("counts", Boolean),
    required("confirmed", Boolean),
    required("ranked", Boolean),
    *outcome_columns(),
    Column("low", Double),  # With `high`, the ends of the speed-up's interval.
    Column("high", Double),
    Column("time_us", Double),
    Column("timing_verified", Boolean),
    Column("result", Text),
    Column("line", Text),  # Its lane in the queue, as `Lane.text`.
    Column("holder", Text),  # The worker of its latest attempt.
    Column("running_on", LABEL),  # That worker's hardware.
    Column("started_at", UtcDateTime),
    required("failures", Integer, server_default="0"),  # Attempts that a worker reported as failed.
    required("losses", Integer, server_default="0"),  # Attempts whose worker stopped responding.
    Column("code_is_source", Boolean),
    reference("code", "texts"),  # The code that was judged, if it differs from the source.
    Column("is_overturned", Boolean),  # Whether its result is barred from being repeated.
    # Equal submissions have the same one. A job that has to run has none until it is judged.
    Column("digest", HASH),
    Column("fingerprint", HASH),  # That of the worker that judges it. A repeated result has none.
    Column("is_rankable", Boolean),  # The result's `ranked` as its worker gave it.
    Index("ix_evaluations_line", "status", "line", "number"),
    Index("ix_evaluations_submission", "submission", "rescore"),
    Index("ix_evaluations_board", "problem", "problem_version", "hardware", "finished_at"),
    Index("ix_evaluations_rescore", "rescore", "status"),
    Index("ix_evaluations_digest", "digest", "status", "fingerprint"),
    *(sparse_index("evaluations", name) for name in ("confirms", "code")),
)

batches = Table(
    "batches",
    metadata,
    *identity_columns(),
    Column("idempotency_key", LABEL, unique=True),
    required("digest", HASH),
    Column("owner", LABEL),
    required("is_cancelled", Boolean),
    required("last_turn", NUMBER),  # The highest `batch_items.turn` given so far.
    Column("stage", WORD),  # A `BatchStage`, until it is wholly stored and queued.
    Column("touched_at", UtcDateTime),  # When a part of it was last written.
    sparse_index("batches", "stage"),
)

batch_items = Table(
    "batch_items",
    metadata,
    reference("batch", "batches", is_owner=True, primary_key=True),
    Column("position", Integer, primary_key=True),
    reference("submission", "submissions", is_owner=True, unique=True),
    Column("error", Text),
    Column("turn", NUMBER),  # Rises in the order in which items finish. It is the paging cursor.
    Index("ix_batch_items_turn", "batch", "turn"),
)
