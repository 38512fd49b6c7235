"""Running reads and writes off the event loop, and the look-ups that many tables share."""

import asyncio
import contextlib
import logging
import secrets
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Concatenate, ParamSpec, TypeVar

from sqlalchemy import Connection, ExceptionContext, Row, Select, Table, event, insert, select

from kerneljudge.models.evaluations import Priority
from kerneljudge.models.results import Result
from kerneljudge.settings import Settings
from kerneljudge_api.db.engine import (
    READER_THREADS,
    WRITER_THREADS,
    claim_sqlite_file,
    connect,
    explain_open_errors,
    open_database,
    read_transaction,
    write_transaction,
)
from kerneljudge_api.db.failures import is_damage
from kerneljudge_api.db.schema import actions
from kerneljudge_api.exceptions import NotFound

P = ParamSpec("P")
T = TypeVar("T")

AnyRow = Row[*tuple[Any, ...]]
AnySelect = Select[*tuple[Any, ...]]

ID_CHARS = 24
_MAX_PARAMETERS = 10_000


@dataclass
class Transaction:
    """An open write, and the side effects that `Service.write` carries out once it is committed."""

    db: Connection
    fingerprints: Mapping[str, str] = field(default_factory=dict)
    """The fingerprints of the workers that are taking jobs, each with its hardware."""
    known_hardware: Collection[str] = ()
    """All hardware that a worker has or has had."""
    queued_jobs: dict[str, Priority] = field(default_factory=dict)
    """The jobs that it has queued, by id."""
    served_teams: list[str] = field(default_factory=list)
    """The team of each job that it has started, in order."""
    topics: set[str] = field(default_factory=set)
    """What it has changed, for the long polls that wait on it."""
    changes_boards: bool = False
    actor: str | None = None
    """The maintainer on whose behalf it runs, if any."""
    log_lines: list[tuple[int, str, dict[str, object]]] = field(default_factory=list)
    """The level, message and fields of each line to log."""
    results: list[Result] = field(default_factory=list)
    """The results that it has stored, for the metrics."""
    retries: list[str] = field(default_factory=list)
    """The cause of each attempt that ended without a verdict, for the metrics."""

    def log(
        self, message: str, submission_id: str, evaluation_id: str | None = None, **fields: object
    ) -> None:
        """Logs a line about a submission after the commit. With a `reason` field it is a warning."""
        ids = {"submission_id": submission_id, "evaluation_id": evaluation_id}
        if evaluation_id == submission_id:
            del ids["evaluation_id"]
        self.log_lines.append(
            (logging.WARNING if "reason" in fields else logging.INFO, message, {**ids, **fields})
        )

    def log_action(self, action: str, target: str, detail: str = "") -> None:
        """Adds an entry to the maintainers' action log, if the transaction has an `actor`."""
        if self.actor is not None:
            fields: dict[str, object] = {
                "by": self.actor,
                "action": action,
                "target": target,
                "detail": detail,
            }
            self.db.execute(insert(actions).values(at=now(), **fields))
            self.log_lines.append((logging.INFO, "A maintainer acted.", fields))


class Database:
    """The connection pool, with threads for reads and for writes.

    A long write does not block readers.
    """

    def __init__(self, settings: Settings) -> None:
        with explain_open_errors(settings):
            self._claim = claim_sqlite_file(settings)
        try:
            self.engine = engine = open_database(settings)
        except BaseException:
            self._claim.close()
            raise
        self._readers = ThreadPoolExecutor(READER_THREADS, "reader")
        self._writer = ThreadPoolExecutor(1 if engine.dialect.name == "sqlite" else WRITER_THREADS, "writer")
        # SQLite keeps a connection's cache of pages only for as long as no other connection writes.
        self.write_engine = connect(settings, for_short_writes=True)
        self.is_damaged = False
        """Whether any statement has met a damaged page."""
        for one in (engine, self.write_engine):
            event.listen(one, "handle_error", self._note_damage)

    async def read(
        self, query: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Returns `query(db, ...)`, run on a reader thread against one consistent snapshot."""

        def run() -> T:
            with read_transaction(self.engine) as db:
                return query(db, *args, **kwargs)

        return await asyncio.get_running_loop().run_in_executor(self._readers, run)

    async def run_on_writer(self, write: Callable[[], T]) -> T:
        """Returns `write()`, run on a writer thread."""
        return await asyncio.get_running_loop().run_in_executor(self._writer, write)

    def write_transaction(
        self, *, is_exclusive: bool = True
    ) -> contextlib.AbstractContextManager[Connection]:
        return write_transaction(self.write_engine, is_exclusive=is_exclusive)

    def close(self) -> None:
        self._readers.shutdown(cancel_futures=True)
        self._writer.shutdown(cancel_futures=True)
        self.engine.dispose()
        self.write_engine.dispose()
        self._claim.close()

    def _note_damage(self, context: ExceptionContext) -> None:
        self.is_damaged |= is_damage(context.original_exception)


def on_behalf_of(
    actor: str | None, change: Callable[Concatenate[Transaction, P], T]
) -> Callable[Concatenate[Transaction, P], T]:
    """Returns the change as one by the maintainer `actor`, whom the action log then names."""

    def run(tx: Transaction, /, *args: P.args, **kwargs: P.kwargs) -> T:
        tx.actor = actor
        return change(tx, *args, **kwargs)

    return run


def get_by_id(db: Connection, table: Table, wanted_id: str) -> AnyRow:
    """Returns the row with that public id, or raises `NotFound`."""
    row = db.execute(select(table).where(table.c.id == wanted_id)).first() if is_id(wanted_id) else None
    if row is None:
        kind = {"batches": "batch", "rescores": "re-score"}.get(table.name, table.name[:-1])
        raise NotFound.for_id(kind, wanted_id)
    return row


def find_by_idempotency_key(db: Connection, table: Table, idempotency_key: str | None) -> AnyRow | None:
    if idempotency_key is None:
        return None
    return db.execute(select(table).where(table.c.idempotency_key == idempotency_key)).first()


def in_chunks(items: Sequence[T]) -> Iterator[Sequence[T]]:
    """Splits the items into chunks, since the database limits the parameters of one statement."""
    return (items[start : start + _MAX_PARAMETERS] for start in range(0, len(items), _MAX_PARAMETERS))


def is_id(text: str) -> bool:
    """Whether the text has the form of an id, and so is safe to pass to the database."""
    return text.isalnum()


def new_id() -> str:
    return secrets.token_hex(ID_CHARS // 2)


def now() -> datetime:
    return datetime.now(UTC)
