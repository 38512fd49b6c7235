"""Deleting submissions, with all that belongs only to them."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

from sqlalchemy import Connection, delete, func, select, update

from kerneljudge_api.db import text_store
from kerneljudge_api.db.schema import evaluations, request_texts, submissions, texts
from kerneljudge_api.db.transactions import Transaction

E, S, Link = evaluations.c, submissions.c, request_texts.c

_MAX_BYTES_AT_ONCE = 4 << 20


def delete_submissions(tx: Transaction, numbers: Sequence[int]) -> None:
    """Deletes the submissions with those numbers. It needs an exclusive transaction.

    The foreign keys delete their requests, tags, evaluations and items. They refuse to delete one that is on
    a board or has a ruling.
    """
    judged = tx.db.execute(
        select(E.number, E.code, E.digest, E.is_overturned).where(E.submission.in_(numbers))
    ).all()
    for row in judged:
        if row.is_overturned and row.digest:  # It has been keeping older results from being repeated.
            older = update(evaluations).where(E.digest == row.digest, E.number < row.number, E.counts)
            tx.db.execute(older.values(is_overturned=True))
    sent_texts = tx.db.scalars(select(Link.text).where(Link.submission.in_(numbers))).all()
    tx.db.execute(delete(submissions).where(S.number.in_(numbers)))
    text_store.delete_if_unused(tx.db, {*sent_texts, *(row.code for row in judged if row.code)})


def count_within_limit(db: Connection, numbers: Sequence[int]) -> int:
    """Returns how many of the first submissions have few enough bytes of text for one short transaction."""
    query = select(Link.submission, func.sum(func.length(texts.c.content))).join(
        texts, texts.c.number == Link.text
    )
    sizes = dict(db.execute(query.where(Link.submission.in_(numbers)).group_by(Link.submission)).all())
    totals = list(accumulate(sizes.get(number, 0) for number in numbers))
    return max(bisect_right(totals, _MAX_BYTES_AT_ONCE), 1)
