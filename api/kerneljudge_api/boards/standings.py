"""Keeping the boards' stored entries consistent with the evaluations that are in effect.

An evaluation is in effect if it counts, and either belongs to no re-score or to a published one. A
submission's current result is its latest evaluation in effect. On each board it is represented by its latest
one for that problem version and hardware, so the boards of earlier versions stay as they were.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import datetime
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    FromClause,
    and_,
    bindparam,
    case,
    delete,
    exists,
    insert,
    select,
    update,
)

from kerneljudge.models.evaluations import Priority
from kerneljudge.models.rescores import RescoreStatus
from kerneljudge.version import EVALUATOR_VERSION
from kerneljudge_api.boards import changes
from kerneljudge_api.boards.ranking import Board, Standing, improvements, latest, rank
from kerneljudge_api.db.schema import (
    NO_RESCORE,
    OUTCOME_COLUMNS,
    entries,
    evaluations,
    problem_versions,
    problems,
    rescores,
    shown,
    state,
    submissions,
)
from kerneljudge_api.db.transactions import Transaction
from kerneljudge_api.queue import jobs

E, S, Entry = evaluations.c, submissions.c, entries.c

_COLUMN_SOURCES = {"submitter": S.submitter, "submission_id": S.id, "submitted_at": S.created_at}
_COLUMN_SOURCES |= {"finished_at": S.finished_at, "evaluation": E.number}
_FROM_EVALUATIONS = select(
    *(_COLUMN_SOURCES[name] if name in _COLUMN_SOURCES else E[name] for name in Standing._fields)
)
_FROM_EVALUATIONS = _FROM_EVALUATIONS.join_from(evaluations, submissions, S.number == E.submission)
_FROM_ENTRIES = select(*(Entry[name] for name in Standing._fields))
_BEST = _FROM_ENTRIES.where(*(Entry[name] == bindparam(name) for name in Board._fields), Entry.is_best)
_TOP = _BEST.order_by(Entry.score.desc(), Entry.speedup.desc(), Entry.finished_at, Entry.evaluation)
_TOP = _TOP.limit(bindparam("count"))
_EVALUATOR = select(E.evaluator).where(E.number == Entry.evaluation).scalar_subquery()
_EVALUATORS_OF_TOP = _TOP.with_only_columns(Entry.evaluation, _EVALUATOR)
_SUBMITTERS_BEST = _BEST.where(Entry.submitter == bindparam("submitter"))
_LOCK_PROBLEMS = select(problems.c.name).where(problems.c.name.in_(bindparam("names", expanding=True)))
_LOCK_PROBLEMS = _LOCK_PROBLEMS.order_by(problems.c.name).with_for_update(key_share=True)
_READY_TO_SHOW = (
    select(problems.c.name, problems.c.version)
    .join(shown, shown.c.problem == problems.c.name)
    .where(problems.c.name.in_(bindparam("names", expanding=True)))
    .where(shown.c.held_by.is_(None), shown.c.version != problems.c.version)
    .where(exists().where(Entry.problem == problems.c.name, Entry.problem_version == problems.c.version))
)


def of_evaluation(db: Connection, evaluation: int) -> Standing:
    """Returns the standing that the evaluation's result would have on a board."""
    return Standing(*db.execute(_FROM_EVALUATIONS.where(E.number == evaluation)).one())


def best_on(db: Connection, board: Board) -> list[Standing]:
    """Returns each submitter's best standing on the board, unordered."""
    return list(map(Standing._make, db.execute(_BEST, board._asdict())))


def top_of(db: Connection, board: Board, count: int) -> list[Standing]:
    """Returns the top `count` of `best_on`, in ranking order. Their ranks depend on no other entry."""
    return list(map(Standing._make, db.execute(_TOP, {**board._asdict(), "count": count})))


def stale_among_top(db: Connection, board: Board, count: int) -> set[int]:
    """Returns the evaluations in `top_of` that another version of the evaluator has judged."""
    rows = db.execute(_EVALUATORS_OF_TOP, {**board._asdict(), "count": count})
    return {evaluation for evaluation, evaluator in rows if evaluator != EVALUATOR_VERSION}


def history_of(db: Connection, board: Board) -> list[Standing]:
    """Returns every standing that has been its submitter's best on the board, the oldest first."""
    query = _FROM_ENTRIES.where(_is_on_board(entries, board)).order_by(Entry.finished_at, Entry.evaluation)
    return list(map(Standing._make, db.execute(query)))


def improves(db: Connection, board: Board, submitter: str, low: float) -> bool:
    """Whether a result whose speed-up interval starts at `low` would become that submitter's best."""
    return low > bar_of(db, board, submitter)


def bar_of(db: Connection, board: Board, submitter: str) -> float:
    """Returns the speed-up above which a result's interval must start, to become that submitter's best."""
    best = db.execute(_SUBMITTERS_BEST, {**board._asdict(), "submitter": submitter}).first()
    return -math.inf if best is None else Standing(*best).bar


def would_lead(db: Connection, board: Board, standing: Standing) -> bool:
    """Whether the standing would take or share first place."""
    is_beaten = any(leader.beats(standing) for leader in top_of(db, board, 1))
    return not is_beaten and improves(db, board, standing.submitter, standing.low)


def enter_if_best(tx: Transaction, board: Board, standing: Standing) -> None:
    """Enters a submission that has just finished, if it is its submitter's best.

    The entries end up as `rebuild` would make them, at less cost.
    """
    if improves(tx.db, board, standing.submitter, standing.low):
        earlier = update(entries).where(_is_on_board(entries, board), Entry.submitter == standing.submitter)
        tx.db.execute(earlier.values(is_best=False))
        _insert_entries(tx, board, [standing])
        show_current_versions(tx, [board.problem])


def compute_entries(
    db: Connection, board: Board, *conditions: ColumnElement[bool], as_if: Mapping[int, bool] | None = None
) -> list[Standing]:
    """Computes from the matching submissions what the board's entries should be. It stores nothing.

    `as_if` says, by a re-score's number, whether to treat it as published.
    """
    return improvements(ranked_standings(db, board, *conditions, as_if=as_if))


def ranked_standings(
    db: Connection, board: Board, *conditions: ColumnElement[bool], as_if: Mapping[int, bool] | None = None
) -> Iterator[Standing]:
    """Yields the standing of each matching submission that is ranked on the board, the oldest first."""
    later = evaluations.alias("later")
    replaced = exists().where(
        later.c.submission == E.submission,
        later.c.rescore > E.rescore,
        # Compared as one text, so that the database looks up the submission and not the whole board.
        later.c.problem_version + later.c.hardware == board.problem_version + board.hardware,
        _is_in_effect(later, as_if),
    )
    query = _FROM_EVALUATIONS.where(
        _is_on_board(evaluations, board), E.ranked, _is_in_effect(evaluations, as_if)
    )
    query = query.where(S.disqualified.is_(None), ~replaced, *conditions).order_by(S.finished_at, S.number)
    return map(Standing._make, db.execute(query))


def submissions_judged_since(db: Connection, board: Board, since: datetime) -> set[int]:
    """Returns the submissions that have got a result on the board since then, other than from a re-score."""
    query = select(E.submission).where(_is_on_board(evaluations, board), E.finished_at >= since)
    return set(db.scalars(query.where(E.rescore + 0 == NO_RESCORE)))  # The sum keeps that index out of use.


def count_rebuilds(db: Connection) -> int:
    """Returns a number that rises whenever any board changes other than by a new entry."""
    count: int = db.execute(select(state.c.rebuilds)).scalar_one()
    return count


def lock_boards(tx: Transaction, names: Collection[str | None]) -> None:
    """Keeps other transactions from changing these problems' boards. SQLite has only one at a time anyway."""
    if tx.db.dialect.name != "sqlite" and any(names):
        tx.db.execute(_LOCK_PROBLEMS, {"names": list(filter(None, names))}).all()


def replace_entries(
    tx: Transaction, board: Board, improved: list[Standing], submitter: str | None = None
) -> None:
    """Replaces the board's entries, or only that submitter's, with `improved`."""
    old = delete(entries).where(_is_on_board(entries, board))
    tx.db.execute(old if submitter is None else old.where(Entry.submitter == submitter))
    tx.db.execute(update(state).values(rebuilds=state.c.rebuilds + 1))
    _insert_entries(tx, board, improved)


def rebuild(tx: Transaction, board: Board, submitter: str | None = None) -> None:
    """Recomputes and stores the board's entries, or only that submitter's."""
    whose = [] if submitter is None else [S.submitter == submitter]
    replace_entries(tx, board, compute_entries(tx.db, board, *whose), submitter)


def refresh_submission(tx: Transaction, submission: int, submitter: str) -> None:
    """Updates a finished submission's current result and its boards, after a change to it."""
    update_current_results(tx, S.number == submission)
    for board in boards_of(tx.db, E.submission == submission):
        rebuild(tx, board, submitter)
        confirm_leaders(tx, board)


def confirm_leaders(tx: Transaction, board: Board) -> None:
    """Queues a second measurement for each leader that has had only one.

    An entry that inherits first place holds it in the meantime, since it takes it from nobody.
    """
    for standing in unconfirmed_leaders(best_on(tx.db, board)):
        jobs.measure_again(tx, standing.evaluation, Priority.CONFIRMATION)


def unconfirmed_leaders(best: Iterable[Standing]) -> list[Standing]:
    return [entry.standing for entry in rank(best) if entry.rank == 1 and not entry.standing.confirmed]


def boards_of(db: Connection, condition: ColumnElement[bool]) -> list[Board]:
    """Returns the boards that are affected by the matching evaluations that count."""
    query = select(*(E[name] for name in Board._fields)).join(submissions, S.number == E.submission)
    rows = db.execute(query.where(condition, E.counts, S.unranked.is_(None)).distinct())
    return sorted(Board(*row) for row in rows if None not in row)


def update_current_results(tx: Transaction, condition: ColumnElement[bool]) -> None:
    """Makes each matching submission's latest evaluation in effect its current one."""
    in_effect = select(E.number).where(E.submission == S.number, _is_in_effect(evaluations))
    newest = in_effect.order_by(E.rescore.desc()).limit(1).correlate(submissions).scalar_subquery()
    tx.db.execute(update(submissions).where(condition).values(evaluation=newest))
    copies = {name: E[name] for name in OUTCOME_COLUMNS}
    tx.db.execute(update(submissions).where(condition, E.number == S.evaluation).values(copies))


def shown_versions(db: Connection) -> dict[str, str]:
    """Returns, for each problem, the version whose boards are shown by default."""
    return {row.problem: row.version for row in db.execute(select(shown))}


def show_version(tx: Transaction, problem: str, version: str) -> None:
    """Makes that version's boards the ones that the problem shows by default."""
    _bump_revision(tx, problem, version=version)


def show_new_version(tx: Transaction, problem: str, version: str) -> None:
    """Like `show_version`, and lists that among the boards' changes, with the version's reason."""
    known = problem_versions.c
    reason = tx.db.scalar(select(known.reason).where(known.problem == problem, known.version == version))
    changes.add(tx, problem, "new_version", reason or "", problem_version=version)
    show_version(tx, problem, version)


def show_current_versions(tx: Transaction, names: Iterable[str]) -> None:
    """Shows each problem's current version, if that has an entry and no re-score holds it back."""
    for name, version in tx.db.execute(_READY_TO_SHOW, {"names": list(names)}).all():
        show_new_version(tx, name, version)


def build_missing(tx: Transaction) -> None:
    """Builds the boards of the problems that a migration has marked with revision 0."""
    for problem in tx.db.scalars(select(shown.c.problem).where(shown.c.revision == 0)).all():
        for board in boards_of(tx.db, E.problem == problem):
            rebuild(tx, board)


def _insert_entries(tx: Transaction, board: Board, improved: list[Standing]) -> None:
    """Inserts the standings as entries, and raises the problem's revision."""
    best = {standing.evaluation for standing in latest(improved)}
    if rows := [{**board._asdict(), **s._asdict(), "is_best": s.evaluation in best} for s in improved]:
        tx.db.execute(insert(entries), rows)
    if not _bump_revision(tx, board.problem) and improved:
        tx.db.execute(insert(shown).values(problem=board.problem, version=board.problem_version, revision=1))


def _bump_revision(tx: Transaction, problem: str, **columns: Any) -> bool:
    """Raises the revision of the problem's boards, which invalidates caches. False if it has none yet."""
    tx.changes_boards = True
    change = update(shown).where(shown.c.problem == problem).values(revision=shown.c.revision + 1, **columns)
    return tx.db.execute(change).rowcount == 1


def _is_on_board(table: FromClause, board: Board) -> ColumnElement[bool]:
    return and_(*(table.c[name] == value for name, value in board._asdict().items()))


def _is_in_effect(table: FromClause, as_if: Mapping[int, bool] | None = None) -> ColumnElement[bool]:
    """The condition that an evaluation is in effect."""
    is_published: ColumnElement[bool] = rescores.c.status == RescoreStatus.DONE
    if as_if:
        is_published = case(dict(as_if), value=rescores.c.number, else_=is_published)
    return table.c.counts & table.c.rescore.not_in(select(rescores.c.number).where(~is_published))
