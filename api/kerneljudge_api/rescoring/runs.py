"""The steps of a re-score, from its start until every submission is judged.

All of its state is in the database, so it continues after a restart, in any API process.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from statistics import fmean
from typing import Any

from sqlalchemy import ColumnElement, Connection, func, insert, select, update

from kerneljudge._shared.hardware import find_hardware
from kerneljudge.models.evaluations import Priority, Purpose, WorkerGroup, rescoring_slots
from kerneljudge.models.rescores import Rescore, RescoreRequest, RescoreStatus
from kerneljudge.models.results import Result
from kerneljudge.models.submissions import Status
from kerneljudge_api.boards import standings
from kerneljudge_api.boards.ranking import latest
from kerneljudge_api.db.schema import entries, evaluations, rescore_items, rescores, shown, submissions
from kerneljudge_api.db.transactions import (
    AnyRow,
    AnySelect,
    Transaction,
    find_by_idempotency_key,
    get_by_id,
    new_id,
    now,
)
from kerneljudge_api.exceptions import Conflict
from kerneljudge_api.queue import jobs
from kerneljudge_api.rescoring import diff, publish
from kerneljudge_api.submissions.search import Search

E, S, R = evaluations.c, submissions.c, rescores.c

WINDOW = 1000
"""How many evaluations are queued at a time, so that starting or cancelling blocks no other write for long.
"""
_SAMPLE_SIZE = 500
_MAX_LISTED = 100


@dataclass(frozen=True)
class RescoreEstimate:
    """The size and expected duration of a re-score that has not started."""

    at: datetime
    """When it was counted. Submissions that finish later are not re-scored."""
    sizes: dict[str | None, int]
    """The number of selected submissions, by problem."""
    estimated_s: float | None

    @property
    def total(self) -> int:
        return sum(self.sizes.values())


def estimate_size(
    db: Connection, request: RescoreRequest, versions: Mapping[str, str], workers: Sequence[WorkerGroup]
) -> RescoreEstimate:
    """Counts the selected submissions, and estimates the duration from a sample of their results."""
    at, search = now(), Search(request, versions)
    counted = _selected(db, search, at, select(S.problem, func.count())).group_by(S.problem)
    sizes = {row[0]: row[1] for row in db.execute(counted)}
    total = sum(sizes.values())
    is_confirmed_best = select(entries.c.confirmed).where(
        entries.c.evaluation == S.evaluation, entries.c.is_best
    )
    query = select(E.result, is_confirmed_best.scalar_subquery()).join_from(
        submissions, evaluations, E.number == S.evaluation
    )
    rows = db.execute(_selected(db, search, at, query).order_by(search.order.desc()).limit(_SAMPLE_SIZE))
    sample = [
        (Result.model_validate_json(text), 2 if is_measured_twice else 1) for text, is_measured_twice in rows
    ]
    judged_on = {result.environment.hardware for result, _ in sample if result.environment}
    wanted = {request.on_hardware} if request.on_hardware else judged_on
    suitable = [group for group in workers if any(find_hardware(name, [group.hardware]) for name in wanted)]
    return RescoreEstimate(at, sizes, _estimate_s(total, sample, suitable))


def start(
    tx: Transaction, request: RescoreRequest, estimate: RescoreEstimate, idempotency_key: str | None
) -> str:
    """Stores a new re-score and returns its id, or for a repeat the earlier one's.

    An edited problem keeps showing its old boards until the re-score ends.
    """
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
    number = tx.db.execute(
        insert(rescores).values(**row, status=RescoreStatus.RUNNING).returning(R.number)
    ).scalar()
    now_shown = standings.shown_versions(tx.db).items()
    edited = [
        name for name, version in now_shown if name in estimate.sizes and version != tx.versions.get(name)
    ]
    tx.db.execute(
        update(shown).where(shown.c.problem.in_(edited), shown.c.held_by.is_(None)).values(held_by=number)
    )
    tx.log_action("start_rescore", str(row["id"]), request.model_dump_json(exclude_defaults=True))
    return str(row["id"])


def running(db: Connection) -> list[tuple[AnyRow, int]]:
    """Returns each running re-score, with the number of its evaluations that are unfinished."""
    rows = db.execute(select(rescores).where(R.status == RescoreStatus.RUNNING).order_by(R.number)).all()
    unfinished = select(func.count()).where(jobs.UNFINISHED)
    return [(row, db.scalar(unfinished.where(E.rescore == row.number)) or 0) for row in rows]


def next_window(db: Connection, row: AnyRow, versions: Mapping[str, str]) -> Sequence[AnyRow]:
    """Returns the next submissions to queue: at most `WINDOW`, past the re-score's cursor."""
    search = Search(RescoreRequest.model_validate_json(row.request), versions)
    query = select(
        S.number, S.problem, S.evaluation, func.coalesce(E.hardware, E.wanted_hardware).label("hardware")
    )
    query = _selected(
        db, search, row.created_at, query.join_from(submissions, evaluations, E.number == S.evaluation)
    )
    return db.execute(query.where(search.order > row.cursor).order_by(search.order).limit(WINDOW)).all()


def queue_window(tx: Transaction, row: AnyRow, window: Sequence[AnyRow]) -> None:
    """Queues an evaluation for each submission in the window, and advances the cursor."""
    if not is_running(tx.db, row.id) or get_by_id(tx.db, rescores, row.id).cursor != row.cursor:
        return  # Another process has done this step.
    on_hardware = RescoreRequest.model_validate_json(row.request).on_hardware
    new_jobs, items = [], []
    for submission in window:
        link = {"rescore": row.number, "submission": submission.number}
        hardware = on_hardware or submission.hardware
        new_jobs.append(link | {"problem": submission.problem, "wanted_hardware": hardware})
        items.append(link | {"before": submission.evaluation})
    jobs.enqueue(tx, Purpose.RESCORE, Priority.RESCORE, new_jobs)
    if items:
        tx.db.execute(insert(rescore_items), items)
    progress: dict[str, Any] = {"cursor": window[-1].number if len(window) == WINDOW else None}
    if progress["cursor"] is None:  # Another re-score may have changed what the filters select.
        progress["total"] = (
            select(func.count()).where(rescore_items.c.rescore == row.number).scalar_subquery()
        )
    tx.db.execute(update(rescores).where(R.number == row.number).values(progress))


def plan_conclusion(
    db: Connection, row: AnyRow, versions: Mapping[str, str]
) -> tuple[publish.PublishPlan, int]:
    """Returns the plan for publishing, and how many of the re-score's evaluations it is based on."""
    return publish.plan(db, row.number, versions), _count(db, row, E.status == Status.DONE)


def conclude(tx: Transaction, row: AnyRow, planned: publish.PublishPlan, judged: int) -> None:
    """Moves a fully judged re-score on to review, or publishes it if no review was asked for.

    New leaders are first measured a second time, as live ones are. If there are any, it stays running.
    """
    if not is_running(tx.db, row.id) or _count(tx.db, row, E.status != Status.CANCELLED) != judged:
        return  # Another process has done this step.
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
        publish.publish(tx, row.id)


def cancel(tx: Transaction, rescore_id: str) -> None:
    """Cancels an unpublished re-score. Its results are kept, but never become current."""
    row = get_by_id(tx.db, rescores, rescore_id)
    if row.status in (RescoreStatus.DONE, RescoreStatus.ROLLED_BACK):
        raise Conflict("The re-score has been published, so it cannot be cancelled. It can be rolled back.")
    publish.set_status(tx, row, RescoreStatus.CANCELLED)
    tx.log_action("cancel_rescore", rescore_id)
    jobs.cancel(tx, E.rescore == row.number)
    standings.show_current_versions(tx, publish.release_held_boards(tx, row))


def is_running(db: Connection, rescore_id: str) -> bool:
    return bool(get_by_id(db, rescores, rescore_id).status == RescoreStatus.RUNNING)


def get(db: Connection, rescore_id: str, offset: int, limit: int) -> Rescore:
    """Returns the re-score's progress, with a page of its changes and a page of its rank changes."""
    row = get_by_id(db, rescores, rescore_id)
    counts, report = diff.counts(db, row.number), publish.RescoreReport.of(row)
    return Rescore(
        **{**row._asdict(), "request": RescoreRequest.model_validate_json(row.request)},
        finished=sum(counts.values()),
        counts=counts,
        changes=diff.page(db, row.number, counts, offset, limit),
        ranks=report.ranks[offset : offset + limit],
        ranks_changed=len(report.ranks),
        boards_kept=report.boards_kept,
    )


def recent(db: Connection) -> list[Rescore]:
    return [
        get(db, rescore_id, 0, 0)
        for rescore_id in db.scalars(select(R.id).order_by(R.number.desc()).limit(_MAX_LISTED)).all()
    ]


def _count(db: Connection, row: AnyRow, condition: ColumnElement[bool]) -> int:
    return db.execute(select(func.count()).where(E.rescore == row.number, condition)).scalar_one()


def _selected(db: Connection, search: Search, at: datetime, query: AnySelect) -> AnySelect:
    """Restricts the query to the matching submissions that were done by the time `at`."""
    return search.narrow(db, query).where(S.status == Status.DONE, S.finished_at <= at)


def _estimate_s(
    total: int, sample: Sequence[tuple[Result, int]], workers: Sequence[WorkerGroup]
) -> float | None:
    """Estimates the duration from sampled results, each with the number of times it will be measured.

    Timing needs a device to itself, whereas building and verifying need only a slot.
    """
    phases = [(result.phases, times) for result, times in sample if result.phases and not result.cached]
    if not phases:
        return None if total else 0
    devices = sum(group.workers for group in workers) or 1
    slots = sum(group.workers * rescoring_slots(group.slots // group.workers) for group in workers) or 1
    exclusive_s = fmean(spent.time_s * times for spent, times in phases) / min(devices, total)
    shared_s = fmean((spent.build_s + spent.verify_s) * times for spent, times in phases) / min(slots, total)
    return round(total * (exclusive_s + shared_s), 1)
