"""The tables of keys, and of the service's own state."""

from sqlalchemy import Column, Double, Integer, Table, Text

from kerneljudge_api.db.schema.columns import (
    HASH,
    LABEL,
    NUMBER,
    WORD,
    UtcDateTime,
    identity_columns,
    metadata,
    required,
)

# The browsers that are signed in, each by the hash of its cookie, with the hash of its key.
sign_ins = Table(
    "sign_ins",
    metadata,
    Column("digest", HASH, primary_key=True),
    required("key_digest", HASH),
    required("expires_at", UtcDateTime),
)

keys = Table(
    "keys",
    metadata,
    *identity_columns(),
    required("digest", HASH, unique=True),
    *(required(name, LABEL) for name in ("name", "team")),
    required("role", WORD),
    Column("revoked_at", UtcDateTime),
    *(Column(name, Integer) for name in ("per_minute", "max_queued", "gpu_s_per_day", "reads_per_minute")),
    *(required(name, Double) for name in ("rate_due", "gpu_due", "gpu_s_used")),
    Column("charged_at", Double),  # When either `due` last rose. A later time than now shows a clock's step.
)

# The log of what maintainers have done.
actions = Table(
    "actions",
    metadata,
    Column("number", NUMBER, primary_key=True),
    required("at", UtcDateTime),
    *(required(name, Text) for name in ("by", "action", "target", "detail")),
)

# Each kind of hardware that a worker has ever had.
hardware = Table("hardware", metadata, Column("name", LABEL, primary_key=True))

# A single row, from which each API process learns of the others' changes.
state = Table(
    "state",
    metadata,
    Column("number", Integer, primary_key=True, autoincrement=False),
    *(required(name, NUMBER) for name in ("keys_revision", "catalogue_revision")),
    # Rises whenever a board changes other than by a new entry.
    required("rebuilds", NUMBER, server_default="0"),
)
