"""A re-score from its start until all is judged. Its whole state is stored, so any restart continues it."""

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
from kerneljudge_api.db.transactions import AnyRow, AnySelect, Transaction, by_id, by_key, new_id, now
from kerneljudge_api.exceptions import Conflict
from kerneljudge_api.queue import jobs
from kerneljudge_api.rescoring import diff, publish
from kerneljudge_api.submissions.search import Search

E, S, R = evaluations.c, submissions.c, rescores.c

WINDOW = 1000
"""It queues this many at a time, so that starting or cancelling a large one holds up no other write."""
_SAMPLE = 500
_LISTED = 100


@dataclass(frozen=True)
class Survey:
    at: datetime
    sizes: dict[str | None, int]
    """By problem."""
    estimated_s: float | None

    @property
    def total(self) -> int:
        return sum(self.sizes.values())


def survey(
    db: Connection, request: RescoreRequest, versions: Mapping[str, str], workers: Sequence[WorkerGroup]
) -> Survey:
    at, search = now(), Search(request, versions)
    counted = _selected(db, search, at, select(S.problem, func.count())).group_by(S.problem)
    sizes = {row[0]: row[1] for row in db.execute(counted)}
    total = sum(sizes.values())
    may_lead = select(entries.c.confirmed).where(entries.c.evaluation == S.evaluation, entries.c.is_best)
    query = select(E.result, may_lead.scalar_subquery()).join_from(
        submissions, evaluations, E.number == S.evaluation
    )
    rows = db.execute(_selected(db, search, at, query).order_by(search.order.desc()).limit(_SAMPLE))
    sample = [(Result.model_validate_json(text), 2 if is_twice else 1) for text, is_twice in rows]
    judged_on = {result.environment.hardware for result, _ in sample if result.environment}
    wanted = {request.on_hardware} if request.on_hardware else judged_on
    able = [group for group in workers if any(find_hardware(name, [group.hardware]) for name in wanted)]
    return Survey(at, sizes, _estimate_s(total, sample, able))


def start(tx: Transaction, request: RescoreRequest, found: Survey, idempotency_key: str | None) -> str:
    if (earlier := by_key(tx.db, rescores, idempotency_key)) is not None:
        if RescoreRequest.model_validate_json(earlier.request) != request:
            raise Conflict.of_key()
        return str(earlier.id)
    row = {"id": new_id(), "created_at": found.at, "idempotency_key": idempotency_key, "cursor": 0}
    row |= {"request": request.model_dump_json(), "total": found.total, "estimated_s": found.estimated_s}
    number = tx.db.execute(
        insert(rescores).values(**row, status=RescoreStatus.RUNNING).returning(R.number)
    ).scalar()
    now_shown = standings.shown_versions(tx.db).items()
    edited = [name for name, version in now_shown if name in found.sizes and version != tx.versions.get(name)]
    tx.db.execute(
        update(shown).where(shown.c.problem.in_(edited), shown.c.held_by.is_(None)).values(held_by=number)
    )
    tx.note_action("start_rescore", str(row["id"]), request.model_dump_json(exclude_defaults=True))
    return str(row["id"])


def running(db: Connection) -> list[tuple[AnyRow, int]]:
    """Each with the number of its evaluations that are not finished."""
    rows = db.execute(select(rescores).where(R.status == RescoreStatus.RUNNING).order_by(R.number)).all()
    unfinished = select(func.count()).where(jobs.UNFINISHED)
    return [(row, db.scalar(unfinished.where(E.rescore == row.number)) or 0) for row in rows]


def next_window(db: Connection, row: AnyRow, versions: Mapping[str, str]) -> Sequence[AnyRow]:
    search = Search(RescoreRequest.model_validate_json(row.request), versions)
    query = select(
        S.number, S.problem, S.evaluation, func.coalesce(E.hardware, E.wanted_hardware).label("hardware")
    )
    query = _selected(
        db, search, row.created_at, query.join_from(submissions, evaluations, E.number == S.evaluation)
    )
    return db.execute(query.where(search.order > row.cursor).order_by(search.order).limit(WINDOW)).all()


def feed(tx: Transaction, row: AnyRow, window: Sequence[AnyRow]) -> None:
    if not is_running(tx.db, row.id) or by_id(tx.db, rescores, row.id).cursor != row.cursor:
        return  # Another process was first.
    elsewhere = RescoreRequest.model_validate_json(row.request).on_hardware
    own = [({"rescore": row.number, "submission": found.number}, found) for found in window]
    each = [
        key | {"problem": found.problem, "wanted_hardware": elsewhere or found.hardware} for key, found in own
    ]
    jobs.enqueue(tx, Purpose.RESCORE, Priority.RESCORE, each)
    if own:
        tx.db.execute(insert(rescore_items), [key | {"before": found.evaluation} for key, found in own])
    progress: dict[str, Any] = {"cursor": window[-1].number if len(window) == WINDOW else None}
    if progress["cursor"] is None:  # Another re-score may have changed what the filters select.
        progress["total"] = (
            select(func.count()).where(rescore_items.c.rescore == row.number).scalar_subquery()
        )
    tx.db.execute(update(rescores).where(R.number == row.number).values(progress))


def conclusion(db: Connection, row: AnyRow, versions: Mapping[str, str]) -> tuple[publish.Plan, int]:
    """And how many of its evaluations had been judged by then."""
    return publish.plan(db, row.number, versions), _count(db, row, E.status == Status.DONE)


def conclude(tx: Transaction, row: AnyRow, planned: publish.Plan, judged: int) -> None:
    """Once nothing of it is under way. Would-be leaders are measured again first, as live ones are."""
    if not is_running(tx.db, row.id) or _count(tx.db, row, E.status != Status.CANCELLED) != judged:
        return  # Another process was first.
    leaders = [
        s.evaluation for b in planned.boards.values() for s in standings.unconfirmed_leaders(latest(b))
    ]
    own = [n for n in leaders if tx.db.scalar(select(E.rescore).where(E.number == n)) == row.number]
    if sum(jobs.measure_again(tx, number, Priority.RESCORE) for number in own):
        return
    publish.set_status(tx, row, RescoreStatus.REVIEW, report=planned.report.model_dump_json())
    if not RescoreRequest.model_validate_json(row.request).review:
        publish.publish(tx, row.id)


def cancel(tx: Transaction, rescore_id: str) -> None:
    """What it has judged is kept, and never comes into force."""
    row = by_id(tx.db, rescores, rescore_id)
    if row.status in (RescoreStatus.DONE, RescoreStatus.ROLLED_BACK):
        raise Conflict("The re-score has been published, so it cannot be cancelled. It can be rolled back.")
    publish.set_status(tx, row, RescoreStatus.CANCELLED)
    tx.note_action("cancel_rescore", rescore_id)
    jobs.cancel(tx, E.rescore == row.number)
    standings.show_current(tx, publish.release(tx, row))


def is_running(db: Connection, rescore_id: str) -> bool:
    return bool(by_id(db, rescores, rescore_id).status == RescoreStatus.RUNNING)


def get(db: Connection, rescore_id: str, offset: int, limit: int) -> Rescore:
    row = by_id(db, rescores, rescore_id)
    counts, report = diff.counts(db, row.number), publish.Report.of(row)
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
        get(db, found, 0, 0)
        for found in db.scalars(select(R.id).order_by(R.number.desc()).limit(_LISTED)).all()
    ]


def _count(db: Connection, row: AnyRow, which: ColumnElement[bool]) -> int:
    return db.execute(select(func.count()).where(E.rescore == row.number, which)).scalar_one()


def _selected(db: Connection, search: Search, at: datetime, query: AnySelect) -> AnySelect:
    return search.narrow(db, query).where(S.status == Status.DONE, S.finished_at <= at)


def _estimate_s(
    total: int, sample: Sequence[tuple[Result, int]], workers: Sequence[WorkerGroup]
) -> float | None:
    """From what each result took, and how often it is measured. Only timing needs a device alone."""
    phases = [(result.phases, times) for result, times in sample if result.phases and not result.cached]
    if not phases:
        return None if total else 0
    devices = sum(group.workers for group in workers) or 1
    slots = sum(group.workers * rescoring_slots(group.slots // group.workers) for group in workers) or 1
    alone_s = fmean(spent.time_s * times for spent, times in phases) / min(devices, total)
    shared_s = fmean((spent.build_s + spent.verify_s) * times for spent, times in phases) / min(slots, total)
    return round(total * (alone_s + shared_s), 1)
