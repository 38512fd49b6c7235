"""Evaluations on their way: queued, leased, and taken back."""

import secrets
import time
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import ColumnElement, Connection, bindparam, func, insert, select, update

from kerneljudge.evaluations import Priority, Purpose, QueueItem
from kerneljudge.jobs import Job
from kerneljudge.results import Result
from kerneljudge.submissions import Status
from kerneljudge_api.record import Ticket, Transaction, new_id, now, request_of
from kerneljudge_api.schema import LIVE, evaluations, problem_texts, submissions

E, S = evaluations.c, submissions.c

UNFINISHED = E.status.in_([Status.QUEUED, Status.RUNNING])
_QUEUED, _RUNNING = E.status == Status.QUEUED, E.status == Status.RUNNING
_IN_ORDER = (E.priority, E.number)
_INSERT = insert(evaluations)


def enqueue(tx: Transaction, purpose: Purpose, priority: Priority, each: Sequence[Mapping[str, Any]]) -> None:
    """`each` has the `submission`, `problem` and `wanted_hardware` of one, and any other columns to set."""
    alike = {"purpose": purpose, "priority": priority, "status": Status.QUEUED, "created_at": now()}
    alike |= {"rescore": LIVE, "attempts": 0, "counts": False, "confirmed": False, "ranked": False}
    rows: list[dict[str, Any]] = [
        {"id": new_id(), "seed": secrets.token_hex(32), **alike, **own} for own in each
    ]
    if rows:
        tx.db.execute(_INSERT, rows)
    tx.tickets += (Ticket(row["id"], 0, row["wanted_hardware"], priority) for row in rows)


def measure_again(tx: Transaction, evaluation: int, priority: Priority) -> bool:
    """On the same hardware and version, with a new seed. False if that has been tried already."""
    first = tx.db.execute(select(evaluations).where(E.number == evaluation)).one()
    tried = select(E.number).where(E.submission == first.submission, E.confirms == evaluation)
    if first.confirmed or tx.db.scalar(tried):
        return False
    same = {"submission": first.submission, "problem": first.problem, "rescore": first.rescore}
    wanted = {"wanted_hardware": first.hardware, "wanted_version": first.problem_version}
    enqueue(tx, Purpose.CONFIRMATION, priority, [{**same, **wanted, "confirms": evaluation}])
    return True


def queued(db: Connection, limit: int) -> list[Ticket]:
    query = select(E.id, E.attempts, E.wanted_hardware, E.priority).where(_QUEUED).order_by(*_IN_ORDER)
    return [
        Ticket(r.id, r.attempts, r.wanted_hardware, Priority(r.priority))
        for r in db.execute(query.limit(limit))
    ]


def claim(tx: Transaction, evaluation_id: str, lease_s: float) -> Job | None:
    """None unless it was queued. The problem's source is there only if it wants a certain version."""
    lease = {"status": Status.RUNNING, "attempts": E.attempts + 1, "lease_until": _lease_end(lease_s)}
    change = update(evaluations).where(E.id == evaluation_id, _QUEUED).values(lease)
    if (row := tx.db.execute(change.returning(evaluations)).first()) is None:
        return None
    request = request_of(tx.db, row.submission)
    if row.purpose == Purpose.FIRST:
        _mirror(tx, evaluation_id, Status.RUNNING)
    else:
        request = request.model_copy(update={"fresh": True, "hardware": row.wanted_hardware})
    text = select(problem_texts.c.source).where(problem_texts.c.version == row.wanted_version)
    first = tx.db.scalar(select(E.result).where(E.number == row.confirms)) if row.confirms else None
    return Job(
        id=evaluation_id,
        attempt=row.attempts,
        request=request,
        problem_source=tx.db.scalar(text) if row.wanted_version and row.problem else None,
        seed=row.seed,
        lease_s=lease_s,
        queued_s=max((now() - row.created_at).total_seconds(), 0),
        confirms=Result.model_validate_json(first) if first else None,
    )


def renew(tx: Transaction, evaluation_id: str, attempt: int, lease_s: float) -> bool:
    return _extend(tx.db, _attempt(evaluation_id, attempt), lease_s) == 1


def renew_all(db: Connection, lease_s: float) -> None:
    """After a time in which no worker could renew."""
    _extend(db, _RUNNING, lease_s)


def is_running(db: Connection, evaluation_id: str, attempt: int) -> bool:
    return db.scalar(select(E.number).where(_attempt(evaluation_id, attempt))) is not None


def requeue(tx: Transaction, evaluation_id: str) -> None:
    """The next sweep offers it, so that a failing worker does not use up its attempts at once."""
    tx.db.execute(
        update(evaluations).where(E.id == evaluation_id).values(status=Status.QUEUED, lease_until=None)
    )
    _mirror(tx, evaluation_id, Status.QUEUED)


def cancel(tx: Transaction, which: ColumnElement[bool]) -> None:
    ending = {"status": Status.CANCELLED, "finished_at": now(), "lease_until": None}
    is_open = E.status.not_in([Status.DONE, Status.CANCELLED])  # With IN, SQLite would walk the whole queue.
    tx.db.execute(update(evaluations).where(which, is_open).values(ending))


def expired(db: Connection) -> list[tuple[str, int]]:
    """The id and attempt of each running evaluation whose worker has fallen silent."""
    query = select(E.id, E.attempts).where(_RUNNING, E.lease_until < now())
    return [(row.id, row.attempts) for row in db.execute(query)]


def count_waiting(db: Connection) -> dict[str, int]:
    rows = db.execute(select(E.priority, func.count()).where(_QUEUED).group_by(E.priority))
    counts = dict(rows.all())
    return {priority.name.lower(): counts.get(priority, 0) for priority in Priority}


def listed(db: Connection, status: Status, limit: int) -> list[QueueItem]:
    columns = S.id.label("submission_id"), S.problem, S.submitter, E.purpose, E.created_at.label("queued_at")
    query = select(*columns).join_from(evaluations, submissions, S.number == E.submission)
    rows = db.execute(query.where(E.status == status).order_by(*_IN_ORDER).limit(limit))
    return [QueueItem(**row._asdict()) for row in rows]


class Line:
    """Places in the queue. Counting is slow, so all but a long queue's last stretch is kept for a second."""

    _STRETCH = 1024
    _COUNT = select(func.count()).where(_QUEUED)
    _OF_HIGHER = _COUNT.where(E.priority < bindparam("priority"))
    _BETWEEN = _COUNT.where(
        E.priority == bindparam("priority"), E.number.between(bindparam("a"), bindparam("b"))
    )

    def __init__(self) -> None:
        self._second = 0
        self._ahead: dict[tuple[int, int], int] = {}

    def position(self, db: Connection, priority: int, number: int) -> int:
        if self._second != (second := int(time.monotonic())):
            self._second, self._ahead = second, {}

        def between(a: int, b: int) -> int:
            return db.scalar(self._BETWEEN, {"priority": priority, "a": a, "b": b}) or 0

        start = number - number % self._STRETCH
        if (ahead := self._ahead.get((priority, start))) is None:
            ahead = (db.scalar(self._OF_HIGHER, {"priority": priority}) or 0) + between(0, start - 1)
            if ahead > self._STRETCH:
                self._ahead[priority, start] = ahead
        return ahead + between(start, number)


def _attempt(evaluation_id: str, attempt: int) -> ColumnElement[bool]:
    return (E.id == evaluation_id) & _RUNNING & (E.attempts == attempt)


def _extend(db: Connection, which: ColumnElement[bool], lease_s: float) -> int:
    return db.execute(update(evaluations).where(which).values(lease_until=_lease_end(lease_s))).rowcount


def _lease_end(lease_s: float) -> datetime:
    return now() + timedelta(seconds=lease_s)


def _mirror(tx: Transaction, evaluation_id: str, status: Status) -> None:
    """Only a first evaluation has its submission's id."""
    tx.db.execute(update(submissions).where(S.id == evaluation_id).values(status=status))
