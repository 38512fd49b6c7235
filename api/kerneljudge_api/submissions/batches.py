"""Reading and cancelling batches.

Their items are ordinary submissions, with a lower priority than those that are sent singly.
"""

from sqlalchemy import Connection, func, select, update

from kerneljudge.models.batches import Batch, BatchItem, BatchStatus, BatchSummary
from kerneljudge.models.results import Verdict
from kerneljudge.models.submissions import Status
from kerneljudge_api.db.schema import batch_items, batches, submissions
from kerneljudge_api.db.transactions import (
    Transaction,
    get_by_id,
)
from kerneljudge_api.submissions import cancellation, store

B, S, Item = batches.c, submissions.c, batch_items.c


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
