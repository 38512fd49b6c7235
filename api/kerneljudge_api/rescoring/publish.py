"""What a re-score would do to the boards, doing it in one transaction, and undoing it in one."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from sqlalchemy import Connection, select, update

from kerneljudge.models.base import Model
from kerneljudge.models.rescores import ChangeKind, RankChange, RescoreStatus
from kerneljudge_api.boards import standings
from kerneljudge_api.boards.ranking import Board, Standing, latest, rank
from kerneljudge_api.db.schema import entries, evaluations, rescore_items, rescores, shown, submissions
from kerneljudge_api.db.transactions import AnyRow, Transaction, by_id, now
from kerneljudge_api.exceptions import Conflict
from kerneljudge_api.queue import jobs

E, S, R, Entry, Item = evaluations.c, submissions.c, rescores.c, entries.c, rescore_items.c


class Report(Model):
    ranks: list[RankChange] = []
    boards_kept: list[str] = []
    shown_before: dict[str, str] = {}
    """For each problem that it touches, the version whose boards were shown."""

    @classmethod
    def of(cls, row: AnyRow) -> "Report":
        return cls.model_validate_json(row.report or "{}")


@dataclass(frozen=True)
class Plan:
    boards: dict[Board, list[Standing]]
    shown_after: dict[str, str]
    report: Report


def plan(db: Connection, rescore: int, versions: Mapping[str, str]) -> Plan:
    touched = standings.boards_of(db, E.rescore == rescore)
    boards = {board: standings.derive(db, board, also=rescore) for board in touched}
    now_shown = standings.shown_versions(db)
    before = {board.problem: now_shown.get(board.problem, board.problem_version) for board in touched}
    kept = [name for name in _lacking_a_verdict(db, rescore) if now_shown[name] != versions.get(name)]
    after = before | {
        board.problem: board.problem_version
        for board in touched
        if board.problem_version == versions.get(board.problem) and board.problem not in kept
    }
    ranks = [found for name in before for found in _ranks(db, name, before[name], after[name], boards)]
    return Plan(boards, after, Report(ranks=ranks, boards_kept=kept, shown_before=before))


def publish(tx: Transaction, rescore_id: str) -> None:
    row = by_id(tx.db, rescores, rescore_id)
    if row.status == RescoreStatus.DONE:
        return
    if row.status != RescoreStatus.REVIEW:
        raise Conflict(f"The re-score is {row.status}. Only one that awaits review can be published.")
    planned = plan(tx.db, row.number, tx.versions)  # Anew: live results may have come since the review.
    set_status(tx, row, RescoreStatus.DONE, published_at=now(), report=planned.report.model_dump_json())
    tx.note_action("publish_rescore", rescore_id)
    _show_latest(tx, row)
    for board, improved in planned.boards.items():
        standings.replace(tx, board, improved)
        standings.confirm_leaders(tx, board)
    for problem, version in planned.shown_after.items():
        standings.show(tx, problem, version)
    standings.show_current(tx, set(release(tx, row)) - set(planned.report.boards_kept))


def roll_back(tx: Transaction, rescore_id: str) -> None:
    row = by_id(tx.db, rescores, rescore_id)
    if row.status == RescoreStatus.ROLLED_BACK:
        return
    if row.status != RescoreStatus.DONE:
        raise Conflict(f"The re-score is {row.status}. Only one that is published can be rolled back.")
    before = Report.of(row).shown_before
    later = select(rescores).where(R.status == RescoreStatus.DONE, R.published_at > row.published_at)
    for other in tx.db.execute(later.order_by(R.published_at.desc())).all():
        if shared := sorted(before.keys() & Report.of(other).shown_before.keys()):
            raise Conflict(f"The re-score {other.id} has changed {shared[0]} since. Roll that back first.")
    set_status(tx, row, RescoreStatus.ROLLED_BACK)
    tx.note_action("roll_back_rescore", rescore_id)
    jobs.cancel(tx, E.rescore == row.number)
    _show_latest(tx, row)
    for board in standings.boards_of(tx.db, E.rescore == row.number):
        standings.rebuild(tx, board)
        standings.confirm_leaders(tx, board)
    for problem, version in before.items():
        standings.show(tx, problem, version)


def set_status(tx: Transaction, row: AnyRow, status: RescoreStatus, **columns: object) -> None:
    tx.db.execute(update(rescores).where(R.number == row.number).values(status=status, **columns))
    tx.topics.add(row.id)


def release(tx: Transaction, row: AnyRow) -> list[str]:
    """The problems whose boards it was holding at an earlier version."""
    change = update(shown).where(shown.c.held_by == row.number).values(held_by=None)
    return list(tx.db.scalars(change.returning(shown.c.problem)))


def _show_latest(tx: Transaction, row: AnyRow) -> None:
    standings.show_latest(tx, S.number.in_(select(Item.submission).where(Item.rescore == row.number)))


def _lacking_a_verdict(db: Connection, rescore: int) -> list[str]:
    """The problems with an entry that a new version's board would lack, through no fault of its own."""
    query = select(Entry.problem).join(evaluations, E.number == Entry.evaluation)
    query = query.join(rescore_items, Item.submission == E.submission).join(
        shown, shown.c.problem == Entry.problem
    )
    query = query.where(Item.rescore == rescore, Item.kind == ChangeKind.KEPT, Entry.is_best)
    return sorted(set(db.scalars(query.where(Entry.problem_version == shown.c.version))))


def _ranks(
    db: Connection, problem: str, old: str, new: str, planned: Mapping[Board, list[Standing]]
) -> Iterator[RankChange]:
    def ranks(best: list[Standing]) -> dict[str, int]:
        return {place.standing.submitter: place.rank for place in rank(best)}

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
