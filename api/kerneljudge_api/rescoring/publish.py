"""Planning a re-score's effect on the boards, publishing it, and rolling it back.

All boards change in one transaction, so no caller sees one half changed. The submissions' own results follow
in short steps, since there may be millions, and other writes must go on.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from sqlalchemy import Connection, select, update

from kerneljudge.models.base import Model
from kerneljudge.models.rescores import ChangeKind, RankChange, RescoreRequest, RescoreStatus
from kerneljudge_api.boards import changes, standings
from kerneljudge_api.boards.ranking import Board, Standing, latest, rank
from kerneljudge_api.db.schema import (
    entries,
    evaluations,
    problems,
    rescore_items,
    rescores,
    shown,
    submissions,
)
from kerneljudge_api.db.transactions import AnyRow, Transaction, get_by_id, now
from kerneljudge_api.exceptions import Conflict
from kerneljudge_api.queue import jobs
from kerneljudge_api.rescoring import edits
from kerneljudge_api.rescoring.new_boards import NewBoards

E, S, R, Entry, Item = evaluations.c, submissions.c, rescores.c, entries.c, rescore_items.c

_SUBMISSIONS_PER_STEP = 250


class RescoreReport(Model):
    """A re-score's effect on the boards, as stored in `rescores.report`."""

    ranks: list[RankChange] = []
    boards_kept: list[str] = []
    """The problems that keep showing their old boards, because one of the entries got no new verdict."""
    shown_before: dict[str, str] = {}
    """For each affected problem, the version whose boards were shown before publishing."""

    @classmethod
    def of(cls, row: AnyRow) -> "RescoreReport":
        return cls.model_validate_json(row.report or "{}")


@dataclass(frozen=True)
class PublishPlan:
    """What publishing a re-score would change."""

    boards: dict[Board, list[Standing]]
    """The new entries of each affected board."""
    shown_after: dict[str, str]
    """For each affected problem, the version whose boards would be shown."""
    report: RescoreReport


def plan(db: Connection, new_boards: NewBoards) -> PublishPlan:
    """Computes what publishing the re-score would change. It stores nothing."""
    rescore, boards = new_boards.rescore, new_boards.brought_up_to_date(db)
    affected = list(boards)
    now_shown = standings.shown_versions(db)
    versions = {row.name: row.version for row in db.execute(select(problems.c.name, problems.c.version))}
    before = {board.problem: now_shown.get(board.problem, board.problem_version) for board in affected}
    kept = [
        name for name in _problems_lacking_a_verdict(db, rescore) if now_shown[name] != versions.get(name)
    ]
    after = before | {
        board.problem: board.problem_version
        for board in affected
        if board.problem_version == versions.get(board.problem) and board.problem not in kept
    }
    ranks = [found for name in before for found in _rank_changes(db, name, before[name], after[name], boards)]
    return PublishPlan(boards, after, RescoreReport(ranks=ranks, boards_kept=kept, shown_before=before))


def boards_after(db: Connection, rescore_id: str, *, is_published: bool) -> NewBoards:
    """Computes what `publish` or `roll_back` needs."""
    return NewBoards.compute(db, get_by_id(db, rescores, rescore_id).number, is_published=is_published)


def publish(tx: Transaction, rescore_id: str, new_boards: NewBoards) -> None:
    """Makes the results of a re-score that awaits review current. Repeating it does nothing."""
    row = get_by_id(tx.db, rescores, rescore_id)
    if row.status == RescoreStatus.DONE:
        return
    if row.status != RescoreStatus.REVIEW:
        raise Conflict(f"The re-score is {row.status}. Only one that awaits review can be published.")
    planned = plan(tx.db, new_boards)  # Again, since results may have arrived during the review.
    set_status(
        tx, row, RescoreStatus.DONE, applied_to=0, published_at=now(), report=planned.report.model_dump_json()
    )
    tx.log_action("publish_rescore", rescore_id)
    apply_to_submissions(tx, row.id)
    for board, improved in planned.boards.items():
        standings.replace_entries(tx, board, improved)
        standings.confirm_leaders(tx, board)
    reason = _reason_for(RescoreRequest.model_validate_json(row.request))
    for problem in sorted(planned.shown_after.keys() & standings.shown_versions(tx.db).keys()):
        version = planned.shown_after[problem]
        is_new = version != planned.report.shown_before[problem]
        (standings.show_new_version if is_new else standings.show_version)(tx, problem, version)
        changes.add(tx, problem, "rescored", reason or ("The problem was edited." if is_new else ""))
    standings.show_current_versions(tx, set(release_held_boards(tx, row)) - set(planned.report.boards_kept))


def roll_back(tx: Transaction, rescore_id: str, reason: str | None, new_boards: NewBoards) -> None:
    """Restores the results and versions from before a published re-score. Repeating it does nothing."""
    row = get_by_id(tx.db, rescores, rescore_id)
    if row.status == RescoreStatus.ROLLED_BACK:
        return
    if row.status != RescoreStatus.DONE:
        raise Conflict(f"The re-score is {row.status}. Only one that is published can be rolled back.")
    before = RescoreReport.of(row).shown_before
    later = select(rescores).where(R.status == RescoreStatus.DONE, R.published_at > row.published_at)
    for other in tx.db.execute(later.order_by(R.published_at.desc())).all():
        if shared := sorted(before.keys() & RescoreReport.of(other).shown_before.keys()):
            raise Conflict(f"The re-score {other.id} has changed {shared[0]} since. Roll that back first.")
    set_status(tx, row, RescoreStatus.ROLLED_BACK, applied_to=0)
    tx.log_action("roll_back_rescore", rescore_id, reason or "")
    jobs.cancel(tx, E.rescore == row.number)
    apply_to_submissions(tx, row.id)
    for board, improved in new_boards.brought_up_to_date(tx.db).items():
        standings.replace_entries(tx, board, improved)
        standings.confirm_leaders(tx, board)
    for problem in sorted(before.keys() & standings.shown_versions(tx.db).keys()):
        standings.show_version(tx, problem, before[problem])
        changes.add(tx, problem, "rolled_back", reason or "", problem_version=before[problem])
    edits.undo(tx, row)


def apply_to_submissions(tx: Transaction, rescore_id: str) -> bool:
    """Updates the current results of the next few submissions. Returns whether any are left."""
    row = get_by_id(tx.db, rescores, rescore_id)
    if row.applied_to is None:
        return False
    remaining = select(Item.submission).where(Item.rescore == row.number, Item.submission > row.applied_to)
    numbers = tx.db.scalars(remaining.order_by(Item.submission).limit(_SUBMISSIONS_PER_STEP)).all()
    standings.update_current_results(tx, S.number.in_(numbers))
    applied_to = numbers[-1] if len(numbers) == _SUBMISSIONS_PER_STEP else None
    set_status(tx, row, row.status, applied_to=applied_to)
    return applied_to is not None


def set_status(tx: Transaction, row: AnyRow, status: RescoreStatus, **columns: object) -> None:
    tx.db.execute(update(rescores).where(R.number == row.number).values(status=status, **columns))
    tx.topics.add(row.id)


def release_held_boards(tx: Transaction, row: AnyRow) -> list[str]:
    """Ends the re-score's hold on the shown versions, and returns the problems that it was holding."""
    change = update(shown).where(shown.c.held_by == row.number).values(held_by=None)
    return list(tx.db.scalars(change.returning(shown.c.problem)))


def _reason_for(request: RescoreRequest) -> str:
    """Returns the maintainer's reason or else, if the filters tell, the likely one."""
    if request.reason is None and request.on_hardware:
        return f"Submissions were judged on {request.on_hardware}."
    return request.reason or ("The evaluator has a new version." if request.stale else "")


def _problems_lacking_a_verdict(db: Connection, rescore: int) -> list[str]:
    """Returns the problems with a board entry whose re-score gave no verdict on the submission.

    The new version's board would lack that entry, through no fault of the submission.
    """
    query = select(Entry.problem).join(evaluations, E.number == Entry.evaluation)
    query = query.join(rescore_items, Item.submission == E.submission).join(
        shown, shown.c.problem == Entry.problem
    )
    query = query.where(Item.rescore == rescore, Item.kind == ChangeKind.KEPT, Entry.is_best)
    return sorted(set(db.scalars(query.where(Entry.problem_version == shown.c.version))))


def _rank_changes(
    db: Connection, problem: str, old: str, new: str, planned: Mapping[Board, list[Standing]]
) -> Iterator[RankChange]:
    """Yields each rank that differs between the boards of the `old` version and those planned for `new`."""

    def ranks(best: list[Standing]) -> dict[str, int]:
        return {entry.standing.submitter: entry.rank for entry in rank(best)}

    present = db.scalars(select(Entry.hardware).where(Entry.problem == problem).distinct())
    for hardware in sorted({*present, *(board.hardware for board in planned if board.problem == problem)}):
        board = Board(problem, new, hardware)
        before = ranks(standings.best_on(db, Board(problem, old, hardware)))
        after = ranks(latest(planned[board]) if board in planned else standings.best_on(db, board))
        for name in before | after:
            if before.get(name) != after.get(name):
                yield RankChange(
                    problem=problem,
                    hardware=hardware,
                    submitter=name,
                    before=before.get(name),
                    after=after.get(name),
                )
