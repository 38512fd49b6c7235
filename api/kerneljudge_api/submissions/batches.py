"""Batches. Their items are ordinary submissions, with a lower priority than those that are sent singly."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, func, insert, select, update

from kerneljudge.errors import KernelJudgeError
from kerneljudge.models.batches import Batch, BatchItem, BatchStatus, BatchSummary
from kerneljudge.models.results import Verdict
from kerneljudge.models.submissions import Status, SubmissionRequest
from kerneljudge_api.db.schema import batch_items, batches, submissions
from kerneljudge_api.db.transactions import (
    Transaction,
    find_by_idempotency_key,
    get_by_id,
    new_id,
    now,
    read_request,
)
from kerneljudge_api.exceptions import Conflict
from kerneljudge_api.problems.admission import Admission, Arrival
from kerneljudge_api.queue import quotas
from kerneljudge_api.queue.lanes import Account
from kerneljudge_api.submissions import cancellation, repeats, store

B, S, Item = batches.c, submissions.c, batch_items.c

_MAX_SUGGESTIONS = 100
_VERDICTS_TO_REPEAT = [verdict for verdict in Verdict if not verdict.judges_submission]


class NewBatch(NamedTuple):
    """A batch that is to be stored."""

    items: Sequence[store.NewSubmission | str]
    """For each position, the submission, or the reason why it was rejected."""
    body: bytes
    """The request's body. A repeat with the same idempotency key must have the same one."""
    idempotency_key: str | None
    owner: str | None
    """The name of the caller's key, if it has one."""
    account: Account


def admit(
    db: Connection, items: Sequence[SubmissionRequest | str], account: Account, arrival: Arrival
) -> list[store.NewSubmission | str]:
    """Gives each request its terms, or replaces it with the reason why its problem does not allow it."""
    admission = Admission(db, _MAX_SUGGESTIONS)

    def admit_one(request: SubmissionRequest) -> store.NewSubmission | str:
        try:
            return store.NewSubmission(request, admission.terms_for(request, arrival), account)
        except KernelJudgeError as error:
            return str(error)

    return [item if isinstance(item, str) else admit_one(item) for item in items]


def add(tx: Transaction, new: NewBatch) -> str:
    """Stores the batch and queues its items. Returns its id, or for a repeat the earlier batch's."""
    items, body, key, owner, account = new
    digest = hashlib.sha256(body).hexdigest()
    if (earlier := find_by_idempotency_key(tx.db, batches, key)) is not None:
        if (earlier.digest, earlier.owner) != (digest, owner):
            raise Conflict.reused_idempotency_key()
        return str(earlier.id)
    sent = [item for item in items if not isinstance(item, str)]
    quotas.take(tx.db, account.key, len(sent))
    batch_id = new_id()
    row = {"id": batch_id, "created_at": now(), "idempotency_key": key, "digest": digest, "owner": owner}
    statement = insert(batches).values(**row, is_cancelled=False, last_turn=len(items))
    batch = tx.db.execute(statement.returning(B.number)).scalar_one()
    stored = store.add(tx, sent, batch)
    numbers = (row["number"] for row in stored)
    rows = [
        {"submission": None, "error": _storable(item), "turn": position + 1}
        if isinstance(item, str)
        else {"submission": next(numbers), "error": None, "turn": None}
        for position, item in enumerate(items)
    ]
    tx.db.execute(insert(batch_items), [{"batch": batch, "position": n, **row} for n, row in enumerate(rows)])
    repeats.settle_new(tx, stored)  # Last, since finishing a submission updates its item.
    return batch_id


def has_progress(db: Connection, batch_id: str, after: int | None) -> bool:
    """Whether the batch has finished, or has a result past the cursor `after`."""
    any_item = select(Item.position).where(Item.batch == get_by_id(db, batches, batch_id).number).limit(1)
    if db.scalar(any_item.where(Item.turn.is_(None))) is None:
        return True
    return after is not None and db.scalar(any_item.where(Item.turn > after)) is not None


def get(db: Connection, batch_id: str, after: int, limit: int) -> Batch:
    """Returns the batch's progress, and a page of its finished items past the cursor `after`."""
    batch = get_by_id(db, batches, batch_id)
    page = select(batch_items).where(Item.batch == batch.number, Item.turn > after).order_by(Item.turn)
    rows = db.execute(page.limit(limit + 1)).all()
    items = rows[:limit]
    found = db.execute(store.SELECT_WITH_RESULT.where(S.number.in_([item.submission for item in items])))
    by_number = {row.number: store.as_submission(row) for row in found}
    total, summary = _summarise(db, batch.number)
    finished = sum(summary.verdicts.values()) + summary.rejected + summary.cancelled
    final_status = BatchStatus.CANCELLED if batch.is_cancelled else BatchStatus.DONE
    return Batch(
        id=batch_id,
        status=final_status if finished == total else BatchStatus.RUNNING,
        created_at=batch.created_at,
        total=total,
        finished=finished,
        summary=summary,
        results=[
            BatchItem(position=i.position, submission=by_number.get(i.submission), error=i.error)
            for i in items
        ],
        cursor=items[-1].turn if items else after,
        has_more=len(rows) > limit,
    )


def owner_of(db: Connection, batch_id: str) -> str | None:
    owner: str | None = get_by_id(db, batches, batch_id).owner
    return owner


def cancel(tx: Transaction, batch_id: str) -> None:
    """Cancels the batch's unfinished items. Those that are done stay done."""
    if not has_progress(tx.db, batch_id, None):
        batch = get_by_id(tx.db, batches, batch_id).number
        cancellation.cancel_all(tx, S.number.in_(select(Item.submission).where(Item.batch == batch)))
        tx.db.execute(update(batches).where(B.number == batch).values(is_cancelled=True))
        tx.log_action("cancel_batch", batch_id)


def resume(tx: Transaction, batch_id: str, account: Account, arrival: Arrival) -> None:
    """Submits again the items that were cancelled, or whose verdict did not judge the submission.

    A final status never changes, so each of them gets a new submission, under its problem as that is now. An
    item whose problem no longer takes it stays as it is.
    """
    batch = get_by_id(tx.db, batches, batch_id).number
    query = select(Item.position, S.number, S.status, S.verdict)
    query = query.join(submissions, S.number == Item.submission)
    items = tx.db.execute(query.where(Item.batch == batch).order_by(Item.position))
    unjudged = [one for one in items if one.status == Status.CANCELLED or one.verdict in _VERDICTS_TO_REPEAT]
    admitted = admit(tx.db, [read_request(tx.db, item.number) for item in unjudged], account, arrival)
    if to_repeat := {
        item.position: new for item, new in zip(unjudged, admitted, strict=True) if not isinstance(new, str)
    }:
        quotas.take(tx.db, account.key, len(to_repeat))
        stored = store.add(tx, list(to_repeat.values()), batch)
        tx.log_action("resume_batch", batch_id)
        rows = [
            {"at": position, "submission": row["number"], "turn": None}
            for position, row in zip(to_repeat, stored, strict=True)
        ]
        tx.db.execute(update(batch_items).where(Item.batch == batch, Item.position == bindparam("at")), rows)
        repeats.settle_new(tx, stored)
    tx.db.execute(update(batches).where(B.number == batch).values(is_cancelled=False))


def _summarise(db: Connection, batch: int) -> tuple[int, BatchSummary]:
    """Returns the number of items in the batch, and a summary of their outcomes."""
    aggregates = (
        func.count().label("size"),
        func.count(S.score).label("scored"),
        func.sum(S.score).label("scores"),
    )
    query = select(S.status, S.verdict, *aggregates, func.max(S.speedup).label("best"))
    query = query.outerjoin_from(batch_items, submissions, S.number == Item.submission)
    groups = db.execute(query.where(Item.batch == batch).group_by(S.status, S.verdict)).all()
    scored = sum(group.scored for group in groups)
    if any(group.verdict == Verdict.ACCEPTED and not group.scored for group in groups):
        scored = 0  # In `verify` mode only failures have a score, and their mean says nothing.
    return sum(group.size for group in groups), BatchSummary(
        verdicts={group.verdict: group.size for group in groups if group.verdict},
        rejected=sum(group.size for group in groups if group.status is None),
        cancelled=sum(group.size for group in groups if group.status == Status.CANCELLED),
        mean_score=sum(group.scores or 0 for group in groups) / scored if scored else None,
        best_speedup=max((group.best for group in groups if group.best), default=None),
    )


def _storable(text: str) -> str:
    """Escapes what a database cannot store: lone surrogates and NUL characters."""
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\0")
