"""Storing, showing and ending submissions."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, bindparam, insert, select, update

from kerneljudge.evaluations import Priority, Purpose
from kerneljudge.results import Result
from kerneljudge.submissions import Status, Submission, SubmissionRequest
from kerneljudge_api import jobs
from kerneljudge_api.record import AnyRow, Transaction, by_id, by_key, is_id, new_id, now, request_of
from kerneljudge_api.refusals import Conflict, NotFound
from kerneljudge_api.schema import batch_items, batches, evaluations, requests, submissions, tags

E, S = evaluations.c, submissions.c

Keyed = tuple[SubmissionRequest, str | None]
"""A request and its idempotency key."""

_SHOWN = (S.id, S.status, S.problem, S.submitter, S.tags, S.created_at, S.finished_at, S.disqualified)
WITH_RESULT = select(S.number, *_SHOWN, E.result).outerjoin_from(
    submissions, evaluations, E.number == S.evaluation
)
"""The rows that `as_submission` takes."""
_ONE = WITH_RESULT.where(S.id == bindparam("id"))
_PLACE = select(E.priority, E.number).where(E.id == bindparam("id"))
_TAKEN = select(S.idempotency_key).where(S.idempotency_key.in_(bindparam("keys", expanding=True)))
_INSERT = insert(submissions).returning(S.id, S.number)
_INSERT_REQUEST, _INSERT_TAG = insert(requests), insert(tags)


def add_each(tx: Transaction, sent: Sequence[Keyed], line: jobs.Line) -> list[Submission | Conflict]:
    """For each, the new submission or the one that has its key."""
    taken = set(tx.db.scalars(_TAKEN, {"keys": [key for _, key in sent if key is not None]}))
    new: dict[int, Keyed] = {}
    for index, (request, key) in enumerate(sent):
        if key is None or key not in taken:
            new[index] = request, key
            taken.add(key)
    rows = dict(zip(new, add(tx, list(new.values())), strict=True))
    first = line.position(tx.db, *tx.db.execute(_PLACE, next(iter(rows.values()))).one()) if rows else 0
    shown = {
        index: Submission(**row, finished_at=None, result=None, queue_position=position)
        for position, (index, row) in enumerate(rows.items(), first)
    }
    return [shown.get(index) or _repeated(tx.db, *keyed, line) for index, keyed in enumerate(sent)]


def add(tx: Transaction, sent: Sequence[Keyed], batch: int | None = None) -> list[dict[str, Any]]:
    """Each one's row, in their order."""
    if not sent:
        return []
    alike = {"status": Status.QUEUED, "created_at": now(), "batch": batch}
    rows: list[dict[str, Any]] = [
        {"id": new_id(), "idempotency_key": key, "competes": request.compete, **alike}
        | {"problem": request.problem, "submitter": request.submitter, "tags": request.tags}
        for request, key in sent
    ]
    numbers = {row.id: row.number for row in tx.db.execute(_INSERT, rows)}
    texts, labels, firsts = [], list[dict[str, Any]](), []
    for row, (request, _) in zip(rows, sent, strict=True):
        row["number"] = numbers[row["id"]]
        own = {"submission": row["number"]}
        texts.append(own | {"request": request.model_dump_json()})
        labels += (own | {"tag": tag} for tag in set(request.tags))
        firsts.append(
            own | {"id": row["id"], "problem": request.problem, "wanted_hardware": request.hardware}
        )
    tx.db.execute(_INSERT_REQUEST, texts)
    if labels:
        tx.db.execute(_INSERT_TAG, labels)
    jobs.enqueue(tx, Purpose.FIRST, Priority.LIVE if batch is None else Priority.BATCH, firsts)
    return rows


def get(db: Connection, submission_id: str, line: jobs.Line | None = None) -> Submission:
    if not is_id(submission_id) or (row := db.execute(_ONE, {"id": submission_id}).first()) is None:
        raise NotFound.of("submission", submission_id)
    if line is None or row.status != Status.QUEUED:
        return as_submission(row)
    return as_submission(row, line.position(db, *db.execute(_PLACE, {"id": submission_id}).one()))


def as_submission(row: AnyRow, queue_position: int | None = None) -> Submission:
    fields = row._asdict()
    fields["result"] = fields["result"] and Result.model_validate_json(fields["result"])
    return Submission(**fields, queue_position=queue_position)


def with_source(db: Connection, submission: Submission) -> Submission:
    number = db.execute(select(S.number).where(S.id == submission.id)).scalar_one()
    fields = request_of(db, number).model_dump(mode="json")
    return submission.model_copy(update={"source": fields.pop("source"), "request": fields})


def find(db: Connection, idempotency_key: str) -> Submission | None:
    row = by_key(db, submissions, idempotency_key)
    return None if row is None else get(db, row.id)


def release_key(tx: Transaction, submission_id: str) -> None:
    tx.db.execute(update(submissions).where(S.id == submission_id).values(idempotency_key=None))


def cancel(tx: Transaction, submission_id: str) -> None:
    row = by_id(tx.db, submissions, submission_id)
    if row.status == Status.DONE:
        raise Conflict("The submission is already done, so it cannot be cancelled.")
    cancel_all(tx, S.number == row.number)


def cancel_all(tx: Transaction, which: ColumnElement[bool]) -> None:
    unfinished = which & S.status.in_([Status.QUEUED, Status.RUNNING])
    jobs.cancel(tx, E.submission.in_(select(S.number).where(unfinished)))
    end(tx, unfinished, status=Status.CANCELLED)


def end(tx: Transaction, which: ColumnElement[bool], **columns: Any) -> None:
    """Gives them a final status, and each its turn among the results of its batch."""
    change = update(submissions).where(which).values(finished_at=now(), **columns)
    ended = tx.db.execute(change.returning(S.id, S.number, S.batch)).all()
    tx.topics.update(row.id for row in ended)
    for batch in {row.batch for row in ended} - {None}:
        own = sorted(row.number for row in ended if row.batch == batch)
        counting = update(batches).where(batches.c.number == batch)
        counting = counting.values(last_turn=batches.c.last_turn + len(own))
        batch_id, last = tx.db.execute(counting.returning(batches.c.id, batches.c.last_turn)).one()
        turns = [{"of": number, "turn": turn} for turn, number in enumerate(own, last - len(own) + 1)]
        tx.db.execute(update(batch_items).where(batch_items.c.submission == bindparam("of")), turns)
        tx.topics.add(batch_id)


def _repeated(
    db: Connection, request: SubmissionRequest, key: str | None, line: jobs.Line
) -> Submission | Conflict:
    earlier = by_key(db, submissions, key)
    return (
        get(db, earlier.id, line)
        if earlier and request_of(db, earlier.number) == request
        else Conflict.of_key()
    )
