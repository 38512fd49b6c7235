"""The kinds of column and index that the tables share."""

from datetime import UTC, datetime
from typing import Any

from sqlalchemy import (
    BigInteger,
    Column,
    DateTime,
    Dialect,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    String,
    Text,
    TypeDecorator,
    text,
)


class UtcDateTime(TypeDecorator[datetime]):
    """A column type for aware times. SQLite drops time zones, so they are stored in UTC without one."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "uq": "uq_%(column_0_label)s",
        "fk": "fk_%(column_0_label)s",
    }
)

NUMBER = BigInteger().with_variant(Integer, "sqlite")  # SQLite auto-increments only INTEGER.
LABEL, WORD, HASH = String(200), String(32), String(64)
BYTEWISE_TEXT = Text().with_variant(Text(collation="C"), "postgresql")  # It sorts alike in any locale.

NO_RESCORE = 0
"""The value of `evaluations.rescore` for an evaluation that is not part of a re-score."""
WAITING = "waiting"
"""The status of a job that is set aside until an equal one has its result. Callers see it as `queued`."""
HELD = "held"
"""The status of a submission, and of its job, until all of its batch is stored. Callers do not see it."""
UNFINISHED_STATUSES = (HELD, "queued", WAITING, "running")
OUTCOME_COLUMNS = ("verdict", "problem_version", "hardware", "evaluator", "score", "speedup")
"""The columns copied from a result to its evaluation, and from the current evaluation to its submission."""


def required(name: str, kind: Any, **options: Any) -> Column[Any]:
    return Column(name, kind, nullable=False, **options)


def reference(name: str, table: str, *, is_owner: bool = False, **options: Any) -> Column[Any]:
    """Returns a column with the number of a row of `table`. A row is deleted along with its owner."""
    # Submissions and evaluations name each other, and `use_alter` says where that cycle is broken.
    key = ForeignKey(
        f"{table}.number",
        ondelete="CASCADE" if is_owner else None,
        deferrable=True,
        use_alter=name == "evaluation",
    )
    return Column(name, NUMBER, key, **options)


def sparse_index(table: str, column: str, *more: str) -> Index:
    """Returns an index that leaves out the rows in which the first column is null."""
    is_set = text(f"{column} IS NOT NULL")
    return Index(f"ix_{table}_{column}", column, *more, sqlite_where=is_set, postgresql_where=is_set)


def identity_columns() -> list[Column[Any]]:
    number = Column("number", NUMBER, primary_key=True)
    return [number, required("id", WORD, unique=True), required("created_at", UtcDateTime)]


def outcome_columns() -> list[Column[Any]]:
    kinds: tuple[Any, ...] = (WORD, HASH, LABEL, HASH, Double(), Double())
    return [Column(name, kind) for name, kind in zip(OUTCOME_COLUMNS, kinds, strict=True)]
