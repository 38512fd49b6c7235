"""Cancelling submissions."""

from sqlalchemy import ColumnElement, select

from kerneljudge.models.submissions import Status
from kerneljudge_api.db.schema import HELD, evaluations, submissions
from kerneljudge_api.db.transactions import Transaction, get_by_id, in_chunks
from kerneljudge_api.exceptions import Conflict
from kerneljudge_api.queue import jobs
from kerneljudge_api.submissions import repeats, store

E, S = evaluations.c, submissions.c


def cancel(tx: Transaction, submission_id: str) -> None:
    row = get_by_id(tx.db, submissions, submission_id)
    cancel_all(tx, S.number == row.number)
    if tx.db.scalar(select(S.status).where(S.number == row.number)) == Status.DONE:
        raise Conflict("The submission is already done, so it cannot be cancelled.")
    tx.log("Cancelled.", submission_id)
    tx.log_action("cancel", submission_id)


def cancel_all(tx: Transaction, condition: ColumnElement[bool]) -> None:
    """Cancels the matching submissions that are queued or running."""
    unfinished = condition & S.status.in_([HELD, Status.QUEUED, Status.RUNNING])
    # Once their jobs are locked, none of them can start or finish.
    their_jobs = select(E.number).where(E.submission.in_(select(S.number).where(unfinished)))
    tx.db.execute(their_jobs.order_by(E.number).with_for_update(key_share=True)).all()
    query = select(S.number.label("submission"), S.id.label("submission_id"), S.batch, S.status)
    rows = tx.db.execute(query.where(unfinished).with_for_update(key_share=True)).all()
    for chunk in in_chunks(rows):
        jobs.cancel(tx, E.submission.in_([row.submission for row in chunk]))
        store.finish(tx, [(row, {"status": Status.CANCELLED}) for row in chunk])
    if any(row.status == Status.RUNNING for row in rows):
        repeats.settle_waiting(tx)
