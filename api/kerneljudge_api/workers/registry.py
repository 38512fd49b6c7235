"""The registry of workers, which is kept from their heartbeats."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from itertools import islice

from sqlalchemy import Connection, bindparam, delete, func, insert, select, update

from kerneljudge.models.evaluations import LostWorker, WorkerGroup, WorkerReport, WorkerState
from kerneljudge.models.worker_protocol import Heartbeat
from kerneljudge_api.db.schema import workers
from kerneljudge_api.db.transactions import now
from kerneljudge_api.queue.lanes import Lane
from kerneljudge_api.submissions.search import hardware_seen

W = workers.c

_CONNECTED_FOR = timedelta(seconds=7)  # Three heartbeats.
_REMEMBERED_FOR = timedelta(days=1)
_MAX_LOST_LISTED = 20
_REPORT_FIELDS = set(WorkerReport.model_fields)
_UPDATE_WORKER = update(workers).where(W.holder == bindparam("of"))
_SELECT_HOLDERS = select(W.holder).where(W.holder.in_(bindparam("holders", expanding=True)))


@dataclass(frozen=True)
class Fleet:
    """A snapshot of the registered workers."""

    connected: list[WorkerReport]
    """The latest report of each worker that has sent a heartbeat lately and has not stopped."""
    last_seen: Mapping[str, datetime | None]
    """When each hardware last sent a heartbeat. None for hardware that is known only from stored results."""

    @cached_property
    def ready(self) -> list[WorkerGroup]:
        """The workers that are taking jobs, grouped by hardware."""
        slots: dict[str, list[int]] = defaultdict(list)
        for report in self.connected:
            if report.state is WorkerState.READY:
                slots[report.hardware].append(report.slots)
        return [
            WorkerGroup(hardware=name, workers=len(counts), slots=sum(counts))
            for name, counts in sorted(slots.items())
        ]

    @cached_property
    def present(self) -> list[str]:
        """The hardware of the connected workers, in whatever state they are."""
        return sorted({report.hardware for report in self.connected})

    @cached_property
    def known(self) -> set[str]:
        """All hardware that is present or has been seen."""
        return {*self.present, *self.last_seen}


def record_reports(db: Connection, reports: Mapping[str, Heartbeat]) -> None:
    """Stores each worker's latest report, given by holder, and forgets workers that have long been gone."""
    known, at = set(db.scalars(_SELECT_HOLDERS, {"holders": list(reports)})), now()
    rows = {
        holder: {
            "hardware": report.hardware,
            "seen_at": at,
            "report": report.model_dump_json(include=_REPORT_FIELDS),
            "fingerprint": report.fingerprint,
            "ready_until": at + _CONNECTED_FOR if report.state is WorkerState.READY else None,
        }
        for holder, report in reports.items()
    }
    if known:
        db.execute(_UPDATE_WORKER, [{"of": holder, **rows[holder]} for holder in known])
    if new := rows.keys() - known:
        db.execute(insert(workers), [{"holder": holder, **rows[holder]} for holder in new])
        db.execute(delete(workers).where(W.seen_at < at - _REMEMBERED_FOR))


def has_worker_for(db: Connection, lane: Lane, known_hardware: Collection[str], patience_s: float) -> bool:
    """Whether a worker that may take the lane's jobs is connected, or was within the last `patience_s`."""
    since = now() - max(_CONNECTED_FOR, timedelta(seconds=patience_s))
    reports = map(WorkerReport.model_validate_json, db.scalars(select(W.report).where(W.seen_at > since)))
    return any(lane.suits_worker(report.hardware, report.backends, known_hardware) for report in reports)


def lost_workers(db: Connection) -> list[LostWorker]:
    """Returns the workers that fell silent within the last day without having stopped, the latest first."""
    is_silent = W.seen_at.between(now() - _REMEMBERED_FOR, now() - _CONNECTED_FOR)
    rows = db.execute(select(W.report, W.seen_at).where(is_silent).order_by(W.seen_at.desc())).all()
    reports = ((WorkerReport.model_validate_json(row.report), row.seen_at) for row in rows)
    lost = (
        LostWorker(name=report.name, hardware=report.hardware, seen_at=seen_at)
        for report, seen_at in reports
        if report.state is not WorkerState.STOPPED
    )
    return list(islice(lost, _MAX_LOST_LISTED))


def read_fleet(db: Connection) -> Fleet:
    texts = db.scalars(select(W.report).where(W.seen_at > now() - _CONNECTED_FOR).order_by(W.holder))
    reports = list(map(WorkerReport.model_validate_json, texts))
    last_seen = dict(db.execute(select(W.hardware, func.max(W.seen_at)).group_by(W.hardware)).all())
    connected = [report for report in reports if report.state is not WorkerState.STOPPED]
    return Fleet(connected, {**dict.fromkeys(hardware_seen(db)), **last_seen})
