"""Keeping the entries of the boards in step with the evaluations that are in force.

An evaluation is in force if it counts and is live or of a published re-score. A submission shows its latest
such one. On a board it has its latest of that version and hardware, so earlier boards stay as they were.
"""

from collections.abc import Iterable
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    FromClause,
    and_,
    bindparam,
    delete,
    exists,
    insert,
    select,
    update,
)

from kerneljudge.models.evaluations import Priority
from kerneljudge.models.rescores import RescoreStatus
from kerneljudge_api.boards.ranking import Board, Standing, improvements, latest, rank
from kerneljudge_api.db.schema import LIVE, OUTCOME, entries, evaluations, rescores, shown, submissions
from kerneljudge_api.db.transactions import Transaction
from kerneljudge_api.queue import jobs

E, S, Entry = evaluations.c, submissions.c, entries.c

_OF_SUBMISSION = {"submitter": S.submitter, "submission_id": S.id, "submitted_at": S.created_at}
_OF_SUBMISSION |= {"finished_at": S.finished_at, "evaluation": E.number}
_MEASURED = select(
    *(_OF_SUBMISSION[name] if name in _OF_SUBMISSION else E[name] for name in Standing._fields)
)
_MEASURED = _MEASURED.join_from(evaluations, submissions, S.number == E.submission)
_ENTERED = select(*(Entry[name] for name in Standing._fields))
_BEST = _ENTERED.where(*(Entry[name] == bindparam(name) for name in Board._fields), Entry.is_best)
_TOP = _BEST.order_by(Entry.score.desc(), Entry.speedup.desc(), Entry.finished_at, Entry.evaluation)
_TOP = _TOP.limit(bindparam("count"))
_OWN = _BEST.where(Entry.submitter == bindparam("submitter"))


def measured(db: Connection, evaluation: int) -> Standing:
    return Standing(*db.execute(_MEASURED.where(E.number == evaluation)).one())


def best_on(db: Connection, board: Board) -> list[Standing]:
    return list(map(Standing._make, db.execute(_BEST, board._asdict())))


def top_of(db: Connection, board: Board, count: int) -> list[Standing]:
    """The first of `best_on` in the order of ranking, which is all that their ranks depend on."""
    return list(map(Standing._make, db.execute(_TOP, {**board._asdict(), "count": count})))


def history_of(db: Connection, board: Board) -> list[Standing]:
    query = _ENTERED.where(_on(entries, board)).order_by(Entry.finished_at, Entry.evaluation)
    return list(map(Standing._make, db.execute(query)))


def improves(db: Connection, board: Board, submitter: str, low: float) -> bool:
    """Whether a result whose interval starts there would become that submitter's entry."""
    own = db.execute(_OWN, {**board._asdict(), "submitter": submitter}).first()
    return own is None or low > Standing(*own).bar


def would_lead(db: Connection, board: Board, standing: Standing) -> bool:
    """Whether it would take the first place or share it."""
    is_beaten = any(leader.beats(standing) for leader in top_of(db, board, 1))
    return not is_beaten and improves(db, board, standing.submitter, standing.low)


def place(tx: Transaction, board: Board, standing: Standing) -> None:
    """For a submission that has just finished. It gives what `rebuild` would."""
    if improves(tx.db, board, standing.submitter, standing.low):
        own = update(entries).where(_on(entries, board), Entry.submitter == standing.submitter)
        tx.db.execute(own.values(is_best=False))
        _enter(tx, board, [standing])
        if board.problem_version == tx.versions.get(board.problem):
            show_current(tx, [board.problem])


def derive(db: Connection, board: Board, *, submitter: str | None = None, also: int = LIVE) -> list[Standing]:
    """What the board's entries should be, if the re-score `also` were published."""
    later = evaluations.alias("later")
    replaced = exists().where(
        later.c.submission == E.submission,
        later.c.rescore > E.rescore,
        (later.c.problem_version == E.problem_version) & (later.c.hardware == E.hardware),
        _in_force(later, also),
    )
    query = _MEASURED.where(_on(evaluations, board), E.ranked, _in_force(evaluations, also))
    query = query.where(S.disqualified.is_(None), ~replaced).order_by(S.finished_at, S.number)
    rows = db.execute(query if submitter is None else query.where(S.submitter == submitter))
    return improvements(map(Standing._make, rows))


def replace(tx: Transaction, board: Board, improved: list[Standing], submitter: str | None = None) -> None:
    old = delete(entries).where(_on(entries, board))
    tx.db.execute(old if submitter is None else old.where(Entry.submitter == submitter))
    _enter(tx, board, improved)


def rebuild(tx: Transaction, board: Board, submitter: str | None = None) -> None:
    replace(tx, board, derive(tx.db, board, submitter=submitter), submitter)


def reconsider(tx: Transaction, submission: int, submitter: str) -> None:
    """After a change to one submission that is done."""
    show_latest(tx, S.number == submission)
    for board in boards_of(tx.db, E.submission == submission):
        rebuild(tx, board, submitter)
        confirm_leaders(tx, board)


def confirm_leaders(tx: Transaction, board: Board) -> None:
    """One that inherits the first place holds it meanwhile: there is nobody to keep it from."""
    for standing in unconfirmed_leaders(best_on(tx.db, board)):
        jobs.measure_again(tx, standing.evaluation, Priority.CONFIRMATION)


def unconfirmed_leaders(best: Iterable[Standing]) -> list[Standing]:
    return [place.standing for place in rank(best) if place.rank == 1 and not place.standing.confirmed]


def boards_of(db: Connection, which: ColumnElement[bool]) -> list[Board]:
    """On which those of the evaluations that count have a bearing."""
    rows = db.execute(select(*(E[name] for name in Board._fields)).where(which, E.counts).distinct())
    return sorted(Board(*row) for row in rows if None not in row)


def show_latest(tx: Transaction, which: ColumnElement[bool]) -> None:
    """Points those submissions at their latest evaluation in force."""
    own = select(E.number).where(E.submission == S.number, _in_force(evaluations, LIVE))
    newest = own.order_by(E.rescore.desc()).limit(1).correlate(submissions).scalar_subquery()
    tx.db.execute(update(submissions).where(which).values(evaluation=newest))
    copies = {name: E[name] for name in OUTCOME}
    tx.db.execute(update(submissions).where(which, E.number == S.evaluation).values(copies))


def shown_versions(db: Connection) -> dict[str, str]:
    return {row.problem: row.version for row in db.execute(select(shown))}


def show(tx: Transaction, problem: str, version: str) -> None:
    _revise(tx, problem, version=version)


def show_current(tx: Transaction, problems: Iterable[str]) -> None:
    """Each moves on to its current version, if that has an entry and no re-score holds it back."""
    for row in tx.db.execute(
        select(shown).where(shown.c.problem.in_(problems), shown.c.held_by.is_(None))
    ).all():
        if (current := tx.versions.get(row.problem, row.version)) != row.version:
            own = select(Entry.evaluation).where(
                Entry.problem == row.problem, Entry.problem_version == current
            )
            if tx.db.scalar(own.limit(1)) is not None:
                show(tx, row.problem, current)


def build_missing(tx: Transaction) -> None:
    """For the problems that a migration has marked."""
    for problem in tx.db.scalars(select(shown.c.problem).where(shown.c.revision == 0)).all():
        for board in boards_of(tx.db, E.problem == problem):
            rebuild(tx, board)


def _enter(tx: Transaction, board: Board, improved: list[Standing]) -> None:
    best = {standing.evaluation for standing in latest(improved)}
    if rows := [{**board._asdict(), **s._asdict(), "is_best": s.evaluation in best} for s in improved]:
        tx.db.execute(insert(entries), rows)
    if not _revise(tx, board.problem):
        tx.db.execute(insert(shown).values(problem=board.problem, version=board.problem_version, revision=1))


def _revise(tx: Transaction, problem: str, **columns: Any) -> bool:
    tx.changes_boards = True
    change = update(shown).where(shown.c.problem == problem).values(revision=shown.c.revision + 1, **columns)
    return tx.db.execute(change).rowcount == 1


def _on(table: FromClause, board: Board) -> ColumnElement[bool]:
    return and_(*(table.c[name] == value for name, value in board._asdict().items()))


def _in_force(table: FromClause, also: int) -> ColumnElement[bool]:
    others = select(rescores.c.number).where(
        rescores.c.status != RescoreStatus.DONE, rescores.c.number != also
    )
    return table.c.counts & table.c.rescore.not_in(others)
