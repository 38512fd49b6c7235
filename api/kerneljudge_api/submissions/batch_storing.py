"""The steps of storing a batch, each of which is one short transaction.

Its items are stored as `HELD`, which hides them. One step then accepts the whole batch, and later ones put
the items in their lanes. So a batch that fails before that step leaves nothing, and one that fails after it
can be completed by any API process.
"""

from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from kerneljudge.errors import KernelJudgeError
from kerneljudge.models.evaluations import Priority
from kerneljudge.models.submissions import Status, SubmissionRequest
from kerneljudge_api.db.schema import HELD, BatchStage, batch_items, batches, evaluations, submissions
from kerneljudge_api.db.transactions import Transaction, find_by_idempotency_key, new_id, now
from kerneljudge_api.exceptions import Conflict, Unavailable
from kerneljudge_api.problems.admission import Admission, Arrival, Terms
from kerneljudge_api.queue import quotas
from kerneljudge_api.queue.lanes import QUEUE_TOPIC, Account
from kerneljudge_api.submissions import deletion, repeats, store

B, E, S = batches.c, evaluations.c, submissions.c

_MAX_SUGGESTIONS = 100
_ITEMS_PER_STEP = 128
_ABANDONED_AFTER = {
    BatchStage.STORING: timedelta(seconds=60),
    BatchStage.DISCARDED: timedelta(seconds=2),
    BatchStage.ACCEPTED: timedelta(seconds=2),
}
_NEXT_SUBMISSIONS = select(S.number).where(S.batch == bindparam("batch"), S.number > bindparam("after"))
_NEXT_SUBMISSIONS = _NEXT_SUBMISSIONS.order_by(S.number).limit(_ITEMS_PER_STEP)
_LOCK_JOBS = (
    select(E.number, E.id, E.status, E.digest, E.submission, E.problem, S.submitter)
    .join_from(evaluations, submissions, S.number == E.submission)
    .where(E.submission.in_(bindparam("of", expanding=True)))
    .order_by(E.number)
    .with_for_update(of=evaluations, key_share=True)
)


class NewBatch(NamedTuple):
    """A batch that is to be stored, without its items."""

    size: int
    jobs: int
    """How many of its items are not rejected."""
    digest: str
    idempotency_key: str | None
    owner: str | None
    """The name of the caller's key, if it has one."""
    account: Account


class BatchAdmission:
    """Gives the items of one batch their terms, over any number of transactions."""

    def __init__(self, arrival: Arrival) -> None:
        self._arrival = arrival
        self._suggestions_left = _MAX_SUGGESTIONS

    def terms_for(self, db: Connection, items: Iterable[SubmissionRequest | str]) -> list[Terms | str]:
        """Returns each request's terms, or the reason why its problem does not allow it."""
        admission, found = Admission(db, self._suggestions_left), list[Terms | str]()
        for item in items:
            try:
                found.append(item if isinstance(item, str) else admission.terms_for(item, self._arrival))
            except KernelJudgeError as error:
                found.append(str(error))
        self._suggestions_left -= admission.unknown_names
        return found


def check(db: Connection, new: NewBatch) -> str | None:
    """Returns the id of the earlier batch that this repeats, if any. Raises if `accept` would."""
    earlier = _earlier_id(db, new)
    if earlier is None and new.account.key and new.jobs:
        quotas.QuotaUsage(db, new.account.key, lock=False).check(new.jobs)
    return earlier


def store_at_once(tx: Transaction, new: NewBatch, items: Mapping[int, store.NewSubmission | str]) -> str:
    """Takes all steps for a small batch. Returns what `accept` does."""
    if earlier := _take_quota(tx, new):
        return earlier
    batch = begin(tx, new)
    add_part(tx, batch, items)
    batch_id, last = _mark_accepted(tx, batch, new), queue_part(tx, batch, 0)
    assert last is None
    return batch_id


def begin(tx: Transaction, new: NewBatch) -> int:
    """Adds a batch without items, and returns its number."""
    row = {"id": new_id(), "created_at": now(), "touched_at": now(), "digest": new.digest, "owner": new.owner}
    statement = insert(batches).values(
        **row, is_cancelled=False, last_turn=new.size, stage=BatchStage.STORING
    )
    number: int = tx.db.execute(statement.returning(B.number)).scalar_one()
    return number


def add_part(tx: Transaction, batch: int, items: Mapping[int, store.NewSubmission | str]) -> None:
    """Stores some items, by position. Each is a submission, or the reason why it was rejected."""
    _change_while_storing(tx, batch)
    stored = store.add(
        tx, [item for item in items.values() if not isinstance(item, str)], batch, is_held=True
    )
    numbers = (row["number"] for row in stored)
    rows = [
        {"position": position, "submission": None, "error": _storable(item), "turn": position + 1}
        if isinstance(item, str)
        else {"position": position, "submission": next(numbers), "error": None, "turn": None}
        for position, item in items.items()
    ]
    tx.db.execute(insert(batch_items).values(batch=batch), rows)


def accept(tx: Transaction, batch: int, new: NewBatch) -> str:
    """Takes the quota for a wholly stored batch. Returns its id, or for a repeat the earlier one's."""
    return _take_quota(tx, new) or _mark_accepted(tx, batch, new)


def end_storing(tx: Transaction, batch: int) -> str | None:
    """Discards the batch unless it has been accepted. Returns its stage."""
    tx.db.execute(
        update(batches)
        .where(B.number == batch, B.stage == BatchStage.STORING)
        .values(stage=BatchStage.DISCARDED)
    )
    stage: str | None = tx.db.scalar(select(B.stage).where(B.number == batch))
    return stage


def queue_part(tx: Transaction, batch: int, after: int) -> int | None:
    """Queues or answers the next items of an accepted batch. Returns the next `after`, or None at the end."""
    numbers = tx.db.scalars(_NEXT_SUBMISSIONS, {"batch": batch, "after": after}).all()
    if held := [job for job in tx.db.execute(_LOCK_JOBS, {"of": numbers}) if job.status == HELD]:
        queued = {"status": Status.QUEUED}
        tx.db.execute(update(evaluations).where(E.number.in_([job.number for job in held])), queued)
        tx.db.execute(update(submissions).where(S.number.in_([job.submission for job in held])), queued)
        tx.topics.add(QUEUE_TOPIC)
        for job in held:
            tx.queued_jobs[job.id] = Priority.BATCH
            tx.log("Stored.", job.id, submitter=job.submitter, problem=job.problem)
        repeats.settle_new(tx, [job._asdict() for job in held])
    is_last = len(numbers) < _ITEMS_PER_STEP
    progress = {"stage": None} if is_last else {"touched_at": now()}
    tx.db.execute(update(batches).where(B.number == batch).values(progress))
    return None if is_last else int(numbers[-1])


def delete_part(tx: Transaction, batch: int) -> bool:
    """Deletes some items of a discarded batch, and at last the batch. Returns whether any of it is left."""
    if numbers := tx.db.scalars(_NEXT_SUBMISSIONS, {"batch": batch, "after": 0}).all():
        deletion.delete_submissions(tx, numbers[: deletion.count_within_limit(tx.db, numbers)])
        tx.db.execute(update(batches).where(B.number == batch).values(touched_at=now()))
    else:
        tx.db.execute(delete(batches).where(B.number == batch))
    return bool(numbers)


def abandoned(db: Connection) -> list[int]:
    """Returns the batches whose storing has not ended, and that no process seems to be working on."""
    rows = db.execute(select(B.number, B.stage, B.touched_at).where(B.stage.is_not(None)))
    return [row.number for row in rows if abs(now() - row.touched_at) > _ABANDONED_AFTER[row.stage]]


def _take_quota(tx: Transaction, new: NewBatch) -> str | None:
    """Returns the id of the earlier batch that this repeats. If there is none, uses up the key's quota."""
    usage = quotas.QuotaUsage(tx.db, new.account.key) if new.account.key and new.jobs else None
    earlier = _earlier_id(tx.db, new)  # After the key's lock, for which a repeat may have had to wait.
    if usage and not earlier:
        usage.take(new.jobs)
    return earlier


def _earlier_id(db: Connection, new: NewBatch) -> str | None:
    if (earlier := find_by_idempotency_key(db, batches, new.idempotency_key)) is None:
        return None
    if (earlier.digest, earlier.owner) != (new.digest, new.owner):
        raise Conflict.reused_idempotency_key()
    return str(earlier.id)


def _mark_accepted(tx: Transaction, batch: int, new: NewBatch) -> str:
    return _change_while_storing(tx, batch, stage=BatchStage.ACCEPTED, idempotency_key=new.idempotency_key)


def _change_while_storing(tx: Transaction, batch: int, **columns: object) -> str:
    """Updates the batch's row and returns its id. Raises if another process has given it up."""
    change = update(batches).where(B.number == batch, B.stage == BatchStage.STORING)
    if (batch_id := tx.db.scalar(change.values(touched_at=now(), **columns).returning(B.id))) is None:
        raise Unavailable("Storing the batch was interrupted for too long, so none of it is kept. Try again.")
    return str(batch_id)


def _storable(text: str) -> str:
    """Escapes what a database cannot store: lone surrogates and NUL characters."""
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\0")
