"""The steps of a re-score, from its start until every submission is judged.

All of its state is in the database, so it continues after a restart, in any API process.
"""

from collections.abc import Sequence

from sqlalchemy import ColumnElement, Connection, case, exists, func, insert, select, update

from kerneljudge.models.evaluations import Priority, Purpose
from kerneljudge.models.rescores import Rescore, RescoreRequest, RescoreStatus
from kerneljudge.models.submissions import Status
from kerneljudge_api.boards import standings
from kerneljudge_api.boards.ranking import latest
from kerneljudge_api.db.schema import evaluations, rescore_items, rescores, submissions
from kerneljudge_api.db.transactions import (
    AnyRow,
    Transaction,
    find_by_idempotency_key,
    get_by_id,
    in_chunks,
    new_id,
    now,
)
from kerneljudge_api.exceptions import Conflict
from kerneljudge_api.problems.files import FileReading
from kerneljudge_api.queue import jobs
from kerneljudge_api.rescoring import diff, edits, publish
from kerneljudge_api.rescoring.estimates import RescoreEstimate, selected
from kerneljudge_api.rescoring.new_boards import NewBoards
from kerneljudge_api.submissions.search import KEEPS_ITS_VERSION, Search

E, S, R = evaluations.c, submissions.c, rescores.c

WINDOW = 1000
"""How many evaluations are queued at a time, so that starting or cancelling blocks no other write for long.
"""
_MAX_LISTED = 100
_TO_QUEUE = select(
    S.number,
    S.problem,
    S.evaluation,
    func.coalesce(E.hardware, E.wanted_hardware).label("hardware"),
    case((KEEPS_ITS_VERSION, func.coalesce(E.problem_version, E.wanted_version))).label("version"),
).join_from(submissions, evaluations, E.number == S.evaluation)


def start(
    tx: Transaction,
    request: RescoreRequest,
    estimate: RescoreEstimate,
    readings: list[FileReading],
    idempotency_key: str | None,
) -> str:
    """Stores a new re-score and returns its id, or for a repeat the earlier one's."""
    if (earlier := find_by_idempotency_key(tx.db, rescores, idempotency_key)) is not None:
        if RescoreRequest.model_validate_json(earlier.request) != request:
            raise Conflict.reused_idempotency_key()
        return str(earlier.id)
    row = {"id": new_id(), "created_at": estimate.at, "idempotency_key": idempotency_key, "cursor": 0}
    row |= {
        "request": request.model_dump_json(),
        "total": estimate.total,
        "estimated_s": estimate.estimated_s,
    }
    stored = tx.db.execute(insert(rescores).values(**row, status=RescoreStatus.RUNNING).returning(rescores))
    edits.apply(tx, stored.one(), readings, estimate.sizes)
    tx.log_action("start_rescore", str(row["id"]), request.model_dump_json(exclude_defaults=True))
    return str(row["id"])


def running(db: Connection) -> list[tuple[AnyRow, int]]:
    """Returns each re-score that has steps left, with the number of its evaluations that are unfinished."""
    has_steps_left = (R.status == RescoreStatus.RUNNING) | R.applied_to.is_not(None)
    rows = db.execute(select(rescores).where(has_steps_left).order_by(R.number)).all()
    unfinished = select(func.count()).where(jobs.UNFINISHED)
    return [(row, db.scalar(unfinished.where(E.rescore == row.number)) or 0) for row in rows]


def next_window(db: Connection, row: AnyRow) -> Sequence[AnyRow]:
    """Returns the next submissions to queue: at most `WINDOW`, past the re-score's cursor."""
    search = Search(RescoreRequest.model_validate_json(row.request))
    query = selected(db, search, row.created_at, _TO_QUEUE)
    return db.execute(query.where(search.order > row.cursor).order_by(search.order).limit(WINDOW)).all()


def queue_window(tx: Transaction, row: AnyRow, window: Sequence[AnyRow]) -> None:
    """Queues an evaluation for each submission in the window, and advances the cursor."""
    if not is_running(tx.db, row.id) or get_by_id(tx.db, rescores, row.id).cursor != row.cursor:
        return  # Another process has done this step.
    _queue(tx, row, window)
    cursor = window[-1].number if len(window) == WINDOW else None
    tx.db.execute(update(rescores).where(R.number == row.number).values(cursor=cursor))
    if cursor is None:  # Another re-score may have changed what the filters select.
        _recount(tx, row)


def plan_conclusion(db: Connection, row: AnyRow) -> tuple[NewBoards, int]:
    """Returns the boards to publish, and how many of the re-score's evaluations they are based on."""
    return NewBoards.compute(db, row.number, is_published=True), _count(db, row, E.status == Status.DONE)


def conclude(tx: Transaction, row: AnyRow, new_boards: NewBoards, judged: int) -> None:
    """Moves a fully judged re-score on to review, or publishes it if no review was asked for.

    New leaders are first measured a second time, as live ones are. If there are any, it stays running.
    """
    if not is_running(tx.db, row.id) or _count(tx.db, row, E.status != Status.CANCELLED) != judged:
        return  # Another process has done this step.
    if _catch_up(tx, row):
        return
    planned = publish.plan(tx.db, new_boards)
    leaders = [
        leader.evaluation
        for board in planned.boards.values()
        for leader in standings.unconfirmed_leaders(latest(board))
    ]
    rescored_leaders = [
        n for n in leaders if tx.db.scalar(select(E.rescore).where(E.number == n)) == row.number
    ]
    if sum(jobs.measure_again(tx, number, Priority.RESCORE) for number in rescored_leaders):
        return
    publish.set_status(tx, row, RescoreStatus.REVIEW, report=planned.report.model_dump_json())
    if not RescoreRequest.model_validate_json(row.request).review:
        publish.publish(tx, row.id, new_boards)


def cancel(tx: Transaction, rescore_id: str) -> None:
    """Cancels an unpublished re-score, and undoes its edits. Its results stay only in histories."""
    row = get_by_id(tx.db, rescores, rescore_id)
    if row.status == RescoreStatus.CANCELLED:
        return
    if row.status in (RescoreStatus.DONE, RescoreStatus.ROLLED_BACK):
        raise Conflict("The re-score has been published, so it cannot be cancelled. It can be rolled back.")
    publish.set_status(tx, row, RescoreStatus.CANCELLED)
    tx.log_action("cancel_rescore", rescore_id)
    jobs.cancel(tx, E.rescore == row.number)
    edits.undo(tx, row)
    standings.show_current_versions(tx, publish.release_held_boards(tx, row))


def is_running(db: Connection, rescore_id: str) -> bool:
    return bool(get_by_id(db, rescores, rescore_id).status == RescoreStatus.RUNNING)


def shown_status(db: Connection, rescore_id: str) -> RescoreStatus:
    """Returns the status for callers. A published one is still running until all submissions show it."""
    row = get_by_id(db, rescores, rescore_id)
    is_being_applied = row.status == RescoreStatus.DONE and row.applied_to is not None
    return RescoreStatus.RUNNING if is_being_applied else RescoreStatus(row.status)


def get(db: Connection, rescore_id: str, offset: int, limit: int) -> Rescore:
    """Returns the re-score's progress, with a page of its changes and a page of its rank changes."""
    row = get_by_id(db, rescores, rescore_id)
    counts, report = diff.counts(db, row.number), publish.RescoreReport.of(row)
    return Rescore(
        **{
            **row._asdict(),
            "request": RescoreRequest.model_validate_json(row.request),
            "status": shown_status(db, rescore_id),
        },
        finished=sum(counts.values()),
        counts=counts,
        changes=diff.page(db, row.number, counts, offset, limit),
        ranks=report.ranks[offset : offset + limit],
        ranks_changed=len(report.ranks),
        boards_kept=report.boards_kept,
        **dict(edits.RescoreEdits.of(row)),
    )


def recent(db: Connection) -> list[Rescore]:
    return [
        get(db, rescore_id, 0, 0)
        for rescore_id in db.scalars(select(R.id).order_by(R.number.desc()).limit(_MAX_LISTED)).all()
    ]


def _queue(tx: Transaction, row: AnyRow, window: Sequence[AnyRow]) -> None:
    on_hardware = RescoreRequest.model_validate_json(row.request).on_hardware
    new_jobs, items = [], []
    for submission in window:
        link = {"rescore": row.number, "submission": submission.number}
        wanted = {"wanted_hardware": on_hardware or submission.hardware, "wanted_version": submission.version}
        new_jobs.append(link | wanted | {"problem": submission.problem})
        items.append(link | {"before": submission.evaluation})
    jobs.enqueue(tx, Purpose.RESCORE, Priority.RESCORE, new_jobs)
    if items:
        tx.db.execute(insert(rescore_items), items)


def _catch_up(tx: Transaction, row: AnyRow) -> bool:
    """Queues the submissions that were unfinished at the start, and were then judged by the old version.

    Otherwise the new boards would lack them. Returns whether there are any, or one is still being judged.
    """
    search = Search(RescoreRequest.model_validate_json(row.request).model_copy(update={"outdated": True}))
    is_item = exists().where(rescore_items.c.rescore == row.number, rescore_items.c.submission == S.number)
    for names in in_chunks([change.problem for change in edits.RescoreEdits.of(row).versions]):
        was_unfinished = S.problem.in_(names) & (S.created_at <= row.created_at)
        missed = selected(tx.db, search, now(), _TO_QUEUE).where(was_unfinished, ~is_item)
        if window := tx.db.execute(missed.where(S.finished_at > row.created_at).limit(WINDOW)).all():
            _queue(tx, row, window)
            _recount(tx, row)
            return True
        if tx.db.scalar(select(S.number).where(was_unfinished, S.status == Status.RUNNING).limit(1)):
            return True
    return False


def _recount(tx: Transaction, row: AnyRow) -> None:
    total = select(func.count()).where(rescore_items.c.rescore == row.number).scalar_subquery()
    tx.db.execute(update(rescores).where(R.number == row.number).values(total=total))


def _count(db: Connection, row: AnyRow, condition: ColumnElement[bool]) -> int:
    return db.execute(select(func.count()).where(E.rescore == row.number, condition)).scalar_one()
