"""The tables. A change here needs a revision in `migrations/versions`; a test holds the two together."""

from datetime import UTC, datetime
from typing import Any

from sqlalchemy import JSON, DateTime, Dialect, Double, Index, MetaData, String, Text, TypeDecorator
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column


class UtcDateTime(TypeDecorator[datetime]):
    """SQLite forgets time zones, so times are stored in UTC without one."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


class Base(DeclarativeBase):
    metadata = MetaData(naming_convention={"pk": "pk_%(table_name)s", "uq": "uq_%(column_0_label)s"})


class SubmissionRow(Base):
    __tablename__ = "submissions"
    __table_args__ = (
        Index("ix_submissions_status", "status", "created_at"),
        Index("ix_submissions_board", "problem", "problem_version", "ranked", "hardware"),
    )

    id: Mapped[str] = mapped_column(String(32), primary_key=True)
    status: Mapped[str] = mapped_column(String(16))
    created_at: Mapped[datetime] = mapped_column(UtcDateTime)
    finished_at: Mapped[datetime | None] = mapped_column(UtcDateTime)
    idempotency_key: Mapped[str | None] = mapped_column(String(200), unique=True)

    request: Mapped[str] = mapped_column(Text, deferred=True)
    problem: Mapped[str | None] = mapped_column(String(200))
    submitter: Mapped[str] = mapped_column(String(200))
    tags: Mapped[list[str]] = mapped_column(JSON)
    wanted_hardware: Mapped[str | None] = mapped_column(String(200))

    seed: Mapped[str] = mapped_column(String(64))
    attempts: Mapped[int]
    lease_until: Mapped[datetime | None] = mapped_column(UtcDateTime)

    result: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    # Copied from the result, for the leaderboards' queries.
    ranked: Mapped[bool]
    problem_version: Mapped[str | None] = mapped_column(String(64))
    hardware: Mapped[str | None] = mapped_column(String(200))
    score: Mapped[float | None] = mapped_column(Double)
    speedup: Mapped[float | None] = mapped_column(Double)
