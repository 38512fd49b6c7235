"""Evaluations on their way: queued, queued again, and cancelled."""

import secrets
from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, insert, select, update

from kerneljudge.models.evaluations import Priority, Purpose, QueueItem
from kerneljudge.models.submissions import Status
from kerneljudge_api.db.schema import LIVE, evaluations, submissions
from kerneljudge_api.db.transactions import Ticket, Transaction, new_id, now
from kerneljudge_api.queue import quotas
from kerneljudge_api.queue.lanes import NOBODY, QUEUED, Line, account_of

E, S = evaluations.c, submissions.c

UNFINISHED = E.status.in_([Status.QUEUED, Status.RUNNING])
RUNNING = E.status == Status.RUNNING
_IN_ORDER = (E.priority, E.number)
_INSERT = insert(evaluations)
_ITEMS = select(
    E.number, S.id.label("submission_id"), S.problem, S.submitter, E.purpose, E.created_at.label("queued_at")
).join_from(evaluations, submissions, S.number == E.submission)


def enqueue(tx: Transaction, purpose: Purpose, priority: Priority, each: Sequence[Mapping[str, Any]]) -> None:
    """`each` has the `submission`, `problem`, `wanted_hardware` and any `account` of one, or any column."""
    alike = {"purpose": purpose, "priority": priority, "status": Status.QUEUED, "created_at": now()}
    alike |= {"rescore": LIVE, "attempts": 0, "counts": False, "confirmed": False, "ranked": False}
    rows: list[dict[str, Any]] = [
        {"id": new_id(), "seed": secrets.token_hex(32), **alike, **own} for own in each
    ]
    for row in rows:
        team, key = row.pop("account", NOBODY)
        row["line"] = Line(team, key, priority, row["wanted_hardware"]).text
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
    own = {"confirms": evaluation, "account": account_of(first.line)}
    enqueue(tx, Purpose.CONFIRMATION, priority, [same | wanted | own])
    return True


def queued(db: Connection, limit: int) -> list[Ticket]:
    """By priority and age, whatever their teams."""
    query = select(E.id, E.attempts, E.wanted_hardware, E.priority).where(QUEUED).order_by(*_IN_ORDER)
    return [
        Ticket(r.id, r.attempts, r.wanted_hardware, Priority(r.priority))
        for r in db.execute(query.limit(limit))
    ]


def requeue(tx: Transaction, evaluation_id: str, **columns: object) -> None:
    """It keeps its place in its line."""
    again = {"status": Status.QUEUED, "lease_until": None, **columns}
    tx.db.execute(update(evaluations).where(E.id == evaluation_id).values(again))
    # Only a first evaluation has its submission's id.
    tx.db.execute(update(submissions).where(S.id == evaluation_id).values(status=Status.QUEUED))


def cancel(tx: Transaction, which: ColumnElement[bool]) -> None:
    """What was running is charged for, or cancelling would make GPU time free."""
    for row in tx.db.execute(select(E.line, E.started_at).where(which, RUNNING)).all():
        quotas.charge(tx.db, account_of(row.line).key, (now() - (row.started_at or now())).total_seconds())
    ending = {"status": Status.CANCELLED, "finished_at": now(), "lease_until": None}
    is_open = E.status.not_in([Status.DONE, Status.CANCELLED])  # With IN, SQLite would walk the whole queue.
    tx.db.execute(update(evaluations).where(which, is_open).values(ending))


def listed(db: Connection, status: Status, limit: int) -> list[QueueItem]:
    rows = db.execute(_ITEMS.where(E.status == status).order_by(*_IN_ORDER).limit(limit))
    return [QueueItem(**row._asdict()) for row in rows]


def items(db: Connection, numbers: Sequence[int]) -> list[QueueItem]:
    found = {
        row.number: QueueItem(**row._asdict()) for row in db.execute(_ITEMS.where(E.number.in_(numbers)))
    }
    return [found[number] for number in numbers]
