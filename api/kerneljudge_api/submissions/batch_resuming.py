"""The steps of resuming a batch.

A final status never changes, so each item that was not judged gets a new submission, under its problem as
that is now. An item whose problem no longer takes it stays as it is.
"""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, select, update

from kerneljudge.models.results import Verdict
from kerneljudge.models.submissions import Status
from kerneljudge_api.db.schema import batch_items, batches, submissions
from kerneljudge_api.db.text_store import read_request, read_requests, texts_of
from kerneljudge_api.db.transactions import Transaction, get_by_id
from kerneljudge_api.problems.admission import Arrival, Terms
from kerneljudge_api.queue import quotas
from kerneljudge_api.queue.lanes import Account
from kerneljudge_api.submissions import repeats, store
from kerneljudge_api.submissions.batch_storing import BatchAdmission

S, Item = submissions.c, batch_items.c

_IS_UNJUDGED = (S.status == Status.CANCELLED) | S.verdict.in_([v for v in Verdict if not v.judges_submission])


class ItemToResume(NamedTuple):
    """An item's present submission, and the terms of its next one."""

    submission: int
    terms: Terms
    size: int


def plan(db: Connection, batch_id: str, arrival: Arrival) -> tuple[int, list[ItemToResume]]:
    """Returns the batch's number, and the items to submit again."""
    batch, admission, items = get_by_id(db, batches, batch_id).number, BatchAdmission(arrival), []
    query = select(S.number).join(batch_items, Item.submission == S.number).where(Item.batch == batch)
    for number in db.scalars(query.where(_IS_UNJUDGED).order_by(Item.position)).all():
        (terms,) = admission.terms_for(db, [request := read_request(db, number)])
        if not isinstance(terms, str):
            items.append(ItemToResume(number, terms, sum(map(len, texts_of(request)))))
    return batch, items


def start(tx: Transaction, batch_id: str, account: Account, count: int) -> None:
    """Takes the quota for all `count` items, and lifts the batch's cancellation."""
    quotas.take(tx.db, account.key, count)
    tx.db.execute(update(batches).where(batches.c.id == batch_id).values(is_cancelled=False))
    if count:
        tx.log_action("resume_batch", batch_id)


def resubmit(tx: Transaction, batch: int, items: Sequence[ItemToResume], account: Account) -> None:
    """Gives the items new submissions, but for any that has been resumed or pruned since the plan."""
    is_planned = Item.submission.in_([item.submission for item in items])
    requests = read_requests(tx.db, tx.db.scalars(select(Item.submission).where(is_planned)).all())
    if items := [item for item in items if item.submission in requests]:
        new = [store.NewSubmission(requests[item.submission], item.terms, account) for item in items]
        stored = store.add(tx, new, batch)
        rows = [
            {"old": item.submission, "submission": row["number"], "turn": None}
            for item, row in zip(items, stored, strict=True)
        ]
        tx.db.execute(update(batch_items).where(Item.submission == bindparam("old")), rows)
        repeats.settle_new(tx, stored)
