"""Storing, showing and ending submissions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, bindparam, insert, select, update

from kerneljudge.models.evaluations import Priority, Purpose
from kerneljudge.models.results import Result
from kerneljudge.models.submissions import Status, Submission, SubmissionRequest
from kerneljudge_api.db.schema import batch_items, batches, evaluations, requests, submissions, tags
from kerneljudge_api.db.transactions import AnyRow, Transaction, by_id, by_key, is_id, new_id, now, request_of
from kerneljudge_api.exceptions import Conflict, NotFound, OverQuota
from kerneljudge_api.queue import jobs
from kerneljudge_api.queue.lanes import NOBODY, Account, line_of
from kerneljudge_api.queue.position import Places
from kerneljudge_api.queue.quotas import Allowance

E, S = evaluations.c, submissions.c


class Sent(NamedTuple):
    request: SubmissionRequest
    idempotency_key: str | None = None
    account: Account = NOBODY


_SHOWN = (S.id, S.status, S.problem, S.submitter, S.tags, S.created_at, S.finished_at, S.disqualified)
WITH_RESULT = select(S.number, *_SHOWN, E.result).outerjoin_from(
    submissions, evaluations, E.number == S.evaluation
)
"""The rows that `as_submission` takes."""
_AT_ONCE = 10_000  # A statement takes only so many values.
_ONE = WITH_RESULT.where(S.id == bindparam("id"))
_CODE = _ONE.with_only_columns(S.number, E.code_is_source, E.extracted_code)
_PLACE = select(E.line, E.number).where(E.id == bindparam("id"))
_TAKEN = select(S.idempotency_key).where(S.idempotency_key.in_(bindparam("keys", expanding=True)))
_END = update(submissions).where(S.number == bindparam("of"))
_COUNT_TURNS = update(batches).where(batches.c.number == bindparam("of"))
_COUNT_TURNS = _COUNT_TURNS.values(last_turn=batches.c.last_turn + bindparam("more"))
_COUNT_TURNS = _COUNT_TURNS.returning(batches.c.id, batches.c.last_turn)
_GIVE_TURN = update(batch_items).where(batch_items.c.submission == bindparam("of"))
_INSERT = insert(submissions).returning(S.id, S.number)
_INSERT_REQUEST, _INSERT_TAG = insert(requests), insert(tags)


def add_each(
    tx: Transaction, sent: Sequence[Sent], places: Places
) -> list[Submission | Conflict | OverQuota]:
    """For each, the new submission or the one that has its key. A repeat uses no quota."""
    new, refused = _admit(tx.db, sent)
    shown: dict[int, Submission] = {}
    positions: dict[str, int] = {}
    for index, row in zip(new, add(tx, [sent[index] for index in new]), strict=True):
        team = sent[index].account.team
        positions[team] = positions[team] + 1 if team in positions else _position(tx.db, row["id"], places)
        shown[index] = Submission(**row, finished_at=None, result=None, queue_position=positions[team])
    return [shown.get(n) or refused.get(n) or _repeated(tx.db, own, places) for n, own in enumerate(sent)]


def add(tx: Transaction, sent: Sequence[Sent], batch: int | None = None) -> list[dict[str, Any]]:
    """Each one's row, in their order."""
    if not sent:
        return []
    alike = {"status": Status.QUEUED, "created_at": now(), "batch": batch}
    rows: list[dict[str, Any]] = [
        {"id": new_id(), "idempotency_key": key, "competes": request.compete, **alike}
        | {"problem": request.problem, "submitter": request.submitter, "tags": request.tags}
        for request, key, _ in sent
    ]
    numbers = {row.id: row.number for row in tx.db.execute(_INSERT, rows)}
    texts, labels, firsts = [], list[dict[str, Any]](), []
    for row, (request, _, account) in zip(rows, sent, strict=True):
        row["number"] = numbers[row["id"]]
        own = {"submission": row["number"]}
        texts.append(own | {"request": request.model_dump_json()})
        labels += (own | {"tag": tag} for tag in set(request.tags))
        wanted = {"problem": request.problem, "wanted_hardware": request.hardware}
        firsts.append(own | wanted | {"id": row["id"], "account": account})
        tx.log("Stored.", row["id"], submitter=request.submitter, problem=request.problem)
    tx.db.execute(_INSERT_REQUEST, texts)
    if labels:
        tx.db.execute(_INSERT_TAG, labels)
    jobs.enqueue(tx, Purpose.FIRST, Priority.LIVE if batch is None else Priority.BATCH, firsts)
    return rows


def get(db: Connection, submission_id: str, places: Places | None = None) -> Submission:
    if not is_id(submission_id) or (row := db.execute(_ONE, {"id": submission_id}).first()) is None:
        raise NotFound.of("submission", submission_id)
    if places is None or row.status != Status.QUEUED:
        return as_submission(row)
    return as_submission(row, _position(db, submission_id, places))


def as_submission(row: AnyRow, queue_position: int | None = None) -> Submission:
    fields = row._asdict()
    fields["result"] = fields["result"] and Result.model_validate_json(fields["result"])
    return Submission(**fields, queue_position=queue_position)


def with_source(db: Connection, submission: Submission) -> Submission:
    row = db.execute(_CODE, {"id": submission.id}).one()
    fields = request_of(db, row.number).model_dump(mode="json")
    source = fields.pop("source")
    code = source if row.code_is_source else row.extracted_code
    return submission.model_copy(update={"source": source, "code": code, "request": fields})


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
    tx.log("Cancelled.", submission_id)
    tx.note_action("cancel", submission_id)


def cancel_all(tx: Transaction, which: ColumnElement[bool]) -> None:
    unfinished = which & S.status.in_([Status.QUEUED, Status.RUNNING])
    query = select(S.number.label("submission"), S.id.label("submission_id"), S.batch).where(unfinished)
    rows = tx.db.execute(query).all()
    for start in range(0, len(rows), _AT_ONCE):
        some = rows[start : start + _AT_ONCE]
        jobs.cancel(tx, E.submission.in_([row.submission for row in some]))
        end(tx, [(row, {"status": Status.CANCELLED}) for row in some])


def end(tx: Transaction, each: Sequence[tuple[AnyRow, dict[str, object]]]) -> None:
    """Gives them final columns, and each its turn among the results of its batch.

    A row has the `submission`, its `submission_id` and its `batch`.
    """
    if not each:
        return
    at, rows = now(), [row for row, _ in each]
    tx.db.execute(_END, [{"of": row.submission, "finished_at": at, **columns} for row, columns in each])
    tx.topics.update(row.submission_id for row in rows)
    for batch in {row.batch for row in rows} - {None}:
        own = sorted(row.submission for row in rows if row.batch == batch)
        batch_id, last = tx.db.execute(_COUNT_TURNS, {"of": batch, "more": len(own)}).one()
        turns = [{"of": number, "turn": turn} for turn, number in enumerate(own, last - len(own) + 1)]
        tx.db.execute(_GIVE_TURN, turns)
        tx.topics.add(batch_id)


def _admit(db: Connection, sent: Sequence[Sent]) -> tuple[list[int], dict[int, OverQuota]]:
    """The indices of those that are to be stored, and of those that are over their quota."""
    keys = [own.idempotency_key for own in sent if own.idempotency_key is not None]
    taken = set(db.scalars(_TAKEN, {"keys": keys}) if keys else ())
    allowances = {key: Allowance(db, key) for key in {own.account.key for own in sent} if key}
    new, refused = [], {}
    for index, (_, key, account) in enumerate(sent):
        if key is not None and key in taken:
            continue
        try:
            if account.key:
                allowances[account.key].take(1)
        except OverQuota as refusal:
            refused[index] = refusal
        else:
            new.append(index)
            taken.add(key)
    return new, refused


def _position(db: Connection, submission_id: str, places: Places) -> int:
    first = db.execute(_PLACE, {"id": submission_id}).one()
    return places.position(db, line_of(first.line), first.number)


def _repeated(db: Connection, sent: Sent, places: Places) -> Submission | Conflict:
    earlier = by_key(db, submissions, sent.idempotency_key)
    if earlier and request_of(db, earlier.number) == sent.request:
        return get(db, earlier.id, places)
    return Conflict.of_key()
