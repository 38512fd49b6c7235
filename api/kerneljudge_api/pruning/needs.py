"""Which submissions must be kept."""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, exists, func, select

from kerneljudge.models.rescores import RescoreStatus
from kerneljudge_api.boards import standings
from kerneljudge_api.boards.ranking import Board
from kerneljudge_api.db.schema import (
    UNFINISHED_STATUSES,
    batch_items,
    entries,
    evaluations,
    rescore_items,
    rescores,
    rulings,
    submissions,
)
from kerneljudge_api.db.transactions import now
from kerneljudge_api.rescoring.publish import RescoreReport

E, S, R, Entry, Item = evaluations.c, submissions.c, rescores.c, entries.c, batch_items.c

_ITS_EVALUATIONS = exists().where(E.submission == S.number)
# The status is wrapped so that the database looks up the submission's evaluations, and not the whole queue.
_IS_UNFINISHED = _ITS_EVALUATIONS.where(func.lower(E.status).in_(UNFINISHED_STATUSES))
_IS_IN_UNFINISHED_BATCH = exists().where(Item.batch == S.batch, Item.turn.is_(None))
_IS_ON_A_BOARD = _ITS_EVALUATIONS.where(Entry.evaluation == E.number)
_HAS_RULING = exists().where(rulings.c.submission == S.number)
_OPEN_RESCORES = select(R.number).where(
    R.status.in_([RescoreStatus.RUNNING, RescoreStatus.REVIEW]) | R.applied_to.is_not(None)
)


class Successors(NamedTuple):
    """The submissions that would be on a problem's boards after a disqualification or a rollback.

    Later submissions cannot add an earlier one to them. So they stay complete until a board is rebuilt.
    """

    ids: frozenset[str]
    rebuilds: int
    found_at: datetime


def successors_of(db: Connection, problem: str) -> Successors:
    """Works out the problem's boards without today's entries, and after each rollback that is possible."""
    found_at, rebuilds, ids = now(), standings.count_rebuilds(db), set[str]()
    published = db.execute(
        select(rescores).where(R.status == RescoreStatus.DONE).order_by(R.published_at.desc())
    )
    latest_first = [row.number for row in published.all() if problem in RescoreReport.of(row).shown_before]
    rollbacks = [dict.fromkeys(latest_first[: count + 1], False) for count in range(len(latest_first))]
    for board in standings.boards_of(db, E.problem == problem):
        outcomes = [standings.compute_entries(db, board, as_if=rolled_back) for rolled_back in rollbacks]
        outcomes.append(standings.compute_entries(db, board, _has_other_code_than_entries(board)))
        ids.update(standing.submission_id for outcome in outcomes for standing in outcome)
    return Successors(frozenset(ids), rebuilds, found_at)


def deletable(db: Connection, numbers: Collection[int]) -> list[int]:
    """Returns those of the finished submissions that nothing needs, leaving `Successors` aside."""
    is_needed = _IS_UNFINISHED | _IS_IN_UNFINISHED_BATCH | _IS_ON_A_BOARD | _HAS_RULING
    if open_rescores := db.scalars(_OPEN_RESCORES).all():  # Any ranked result may yet become an entry.
        is_item = exists().where(
            rescore_items.c.submission == S.number, rescore_items.c.rescore.in_(open_rescores)
        )
        is_needed |= is_item | _ITS_EVALUATIONS.where(E.ranked)
    return list(db.scalars(select(S.number).where(S.number.in_(numbers), ~is_needed).order_by(S.number)))


def _has_other_code_than_entries(board: Board) -> ColumnElement[bool]:
    """A disqualification covers the same code, so a copy of an entry cannot take its place."""
    entered = submissions.alias("entered").c
    of_entries = select(func.coalesce(entered.source_digest, entered.id)).where(
        entered.id == Entry.submission_id,
        Entry.is_best,
        *(Entry[name] == value for name, value in board._asdict().items()),
    )
    return func.coalesce(S.source_digest, S.id).not_in(of_entries)
