"""Access to the database: reads that each see one moment, and writes that happen whole and in turn."""

import asyncio
import contextlib
import logging
import secrets
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Concatenate, ParamSpec, TypeVar

from sqlalchemy import Connection, Engine, Row, Select, Table, insert, select

from kerneljudge.models.evaluations import Priority
from kerneljudge.models.results import Result
from kerneljudge.models.submissions import SubmissionRequest
from kerneljudge_api.db.engine import READERS, reading, writing
from kerneljudge_api.db.schema import actions, requests
from kerneljudge_api.exceptions import NotFound

P = ParamSpec("P")
T = TypeVar("T")

AnyRow = Row[*tuple[Any, ...]]
AnySelect = Select[*tuple[Any, ...]]


@dataclass(frozen=True)
class Ticket:
    """What it takes to queue an evaluation."""

    id: str
    attempts: int
    wanted_hardware: str | None
    priority: Priority


@dataclass
class Transaction:
    """A write, and the news to spread once it is committed."""

    db: Connection
    versions: Mapping[str, str]
    """Each problem's current one."""
    tickets: list[Ticket] = field(default_factory=list)
    topics: set[str] = field(default_factory=set)
    changes_boards: bool = False
    actor: str | None = None
    """The maintainer for whom it is done."""
    events: list[tuple[int, str, dict[str, object]]] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    retries: list[str] = field(default_factory=list)

    def log(
        self, message: str, submission_id: str, evaluation_id: str | None = None, **fields: object
    ) -> None:
        """With a `reason`, it is a warning."""
        ids = {"submission_id": submission_id, "evaluation_id": evaluation_id}
        if evaluation_id == submission_id:
            del ids["evaluation_id"]
        self.events.append(
            (logging.WARNING if "reason" in fields else logging.INFO, message, {**ids, **fields})
        )

    def note_action(self, action: str, target: str, detail: str = "") -> None:
        """If a maintainer is behind it."""
        if self.actor is not None:
            fields: dict[str, object] = {
                "by": self.actor,
                "action": action,
                "target": target,
                "detail": detail,
            }
            self.db.execute(insert(actions).values(at=now(), **fields))
            self.events.append((logging.INFO, "A maintainer acted.", fields))


class Database:
    """One thread writes, and a long write holds up no reader."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._readers = ThreadPoolExecutor(READERS, "reader")
        self._writer = ThreadPoolExecutor(1, "writer")

    async def read(
        self, look: Callable[Concatenate[Connection, P], T], *args: P.args, **named: P.kwargs
    ) -> T:
        def run() -> T:
            with reading(self._engine) as db:
                return look(db, *args, **named)

        return await asyncio.get_running_loop().run_in_executor(self._readers, run)

    async def in_turn(self, write: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._writer, write)

    def writing(self) -> contextlib.AbstractContextManager[Connection]:
        return writing(self._engine)

    def close(self) -> None:
        self._readers.shutdown(cancel_futures=True)
        self._writer.shutdown(cancel_futures=True)
        self._engine.dispose()


def by_id(db: Connection, table: Table, wanted_id: str) -> AnyRow:
    row = db.execute(select(table).where(table.c.id == wanted_id)).first() if is_id(wanted_id) else None
    if row is None:
        raise NotFound.of(
            {"batches": "batch", "rescores": "re-score"}.get(table.name, table.name[:-1]), wanted_id
        )
    return row


def by_key(db: Connection, table: Table, idempotency_key: str | None) -> AnyRow | None:
    if idempotency_key is None:
        return None
    return db.execute(select(table).where(table.c.idempotency_key == idempotency_key)).first()


def request_of(db: Connection, submission: int) -> SubmissionRequest:
    text = db.execute(select(requests.c.request).where(requests.c.submission == submission)).scalar_one()
    return SubmissionRequest.model_validate_json(text)


def is_id(text: str) -> bool:
    return text.isalnum()


def new_id() -> str:
    return secrets.token_hex(12)


def now() -> datetime:
    return datetime.now(UTC)
