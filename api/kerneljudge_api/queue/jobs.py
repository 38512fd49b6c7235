"""Adding jobs to the queue, putting them back, and cancelling them."""

import secrets
from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import ColumnElement, insert, select, update

from kerneljudge.models.evaluations import Priority, Purpose
from kerneljudge.models.submissions import Status
from kerneljudge_api.db.schema import NO_RESCORE, UNFINISHED_STATUSES, evaluations, submissions
from kerneljudge_api.db.transactions import Transaction, new_id, now
from kerneljudge_api.queue import quotas
from kerneljudge_api.queue.lanes import NO_ACCOUNT, QUEUE_TOPIC, Lane, account_of

E, S = evaluations.c, submissions.c

UNFINISHED = E.status.in_(UNFINISHED_STATUSES)
RUNNING = E.status == Status.RUNNING
_INSERT = insert(evaluations)


def enqueue(
    tx: Transaction, purpose: Purpose, priority: Priority, new_jobs: Sequence[Mapping[str, Any]]
) -> None:
    """Queues one evaluation for each mapping in `new_jobs`.

    A mapping has `submission`, `problem` and `wanted_hardware`. It may also have an `account`, and a value
    for any other column of `evaluations`.
    """
    defaults = {"purpose": purpose, "priority": priority, "status": Status.QUEUED, "created_at": now()}
    defaults |= {"rescore": NO_RESCORE, "attempts": 0, "counts": False, "confirmed": False, "ranked": False}
    rows: list[dict[str, Any]] = [
        {"id": new_id(), "seed": secrets.token_hex(32), **defaults, **job} for job in new_jobs
    ]
    for row in rows:
        team, key = row.pop("account", NO_ACCOUNT)
        row["line"] = Lane(team, key, priority, row["wanted_hardware"]).text
    if rows:
        tx.db.execute(_INSERT, rows)
    if queued := {row["id"]: priority for row in rows if row["status"] == Status.QUEUED}:
        tx.queued_jobs |= queued
        tx.topics.add(QUEUE_TOPIC)


def measure_again(tx: Transaction, evaluation: int, priority: Priority) -> bool:
    """Queues a second measurement: the same hardware and problem version, with a new seed.

    Returns False, and queues nothing, if the evaluation is confirmed or has had one queued before.
    """
    first = tx.db.execute(select(evaluations).where(E.number == evaluation)).one()
    earlier = select(E.number).where(E.submission == first.submission, E.confirms == evaluation)
    if first.confirmed or tx.db.scalar(earlier):
        return False
    job = {"submission": first.submission, "problem": first.problem, "rescore": first.rescore}
    job |= {"wanted_hardware": first.hardware, "wanted_version": first.problem_version}
    job |= {"confirms": evaluation, "account": account_of(first.line)}
    enqueue(tx, Purpose.CONFIRMATION, priority, [job])
    return True


def requeue(tx: Transaction, evaluation_id: str, **columns: object) -> None:
    """Puts a running job back in the queue, where it keeps its position in its lane."""
    values = {"status": Status.QUEUED, **columns}
    tx.db.execute(update(evaluations).where(E.id == evaluation_id).values(values))
    # Only a first evaluation has its submission's id.
    tx.db.execute(update(submissions).where(S.id == evaluation_id).values(status=Status.QUEUED))
    tx.topics.add(QUEUE_TOPIC)


def cancel(tx: Transaction, condition: ColumnElement[bool]) -> None:
    """Cancels the matching unfinished evaluations.

    Running ones are charged for their time so far. Otherwise cancelling would make GPU time free.
    """
    running = tx.db.execute(select(E.line, E.started_at).where(condition, RUNNING)).all()
    quotas.charge(tx.db, [(row.line, (now() - (row.started_at or now())).total_seconds()) for row in running])
    values = {"status": Status.CANCELLED, "finished_at": now()}
    is_open = E.status.not_in([Status.DONE, Status.CANCELLED])  # With IN, SQLite would scan the whole queue.
    tx.db.execute(update(evaluations).where(condition, is_open).values(values))
    tx.topics.add(QUEUE_TOPIC)
