"""The workers, as their heartbeats tell of them."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property

from sqlalchemy import Connection, bindparam, delete, func, insert, select, update

from kerneljudge.models.evaluations import WorkerGroup, WorkerReport, WorkerState
from kerneljudge_api.db.schema import workers
from kerneljudge_api.db.transactions import now
from kerneljudge_api.submissions.search import hardware_seen

W = workers.c

_PRESENCE = timedelta(seconds=7)  # Three heartbeats.
_REMEMBERED = timedelta(days=1)
_REPORT = set(WorkerReport.model_fields)
_CHANGE = update(workers).where(W.holder == bindparam("of"))
_KNOWN = select(W.holder).where(W.holder.in_(bindparam("holders", expanding=True)))


@dataclass(frozen=True)
class WorkerRegistry:
    connected: list[WorkerReport] = field(default_factory=list)
    last_seen: Mapping[str, datetime | None] = field(default_factory=dict)
    """Each hardware that there has been. None if that is too long ago to say."""
    silent: list[WorkerGroup] | None = field(default_factory=list)
    """Workers that send no heartbeats, as the queue knows them. None if it cannot be reached."""

    @cached_property
    def ready(self) -> list[WorkerGroup]:
        sizes: dict[str, list[tuple[int, int]]] = defaultdict(list)
        for report in self.connected:
            if report.state is WorkerState.READY:
                sizes[report.hardware].append((1, report.slots))
        for group in self.silent or []:
            sizes[group.hardware].append((group.workers, group.slots))
        return [
            WorkerGroup(hardware=name, workers=sum(n for n, _ in own), slots=sum(n for _, n in own))
            for name, own in sorted(sizes.items())
        ]

    @cached_property
    def present(self) -> list[str]:
        """The hardware of those that are connected, in whatever state."""
        return sorted({r.hardware for r in self.connected} | {group.hardware for group in self.silent or []})

    @cached_property
    def known(self) -> set[str]:
        return {*self.present, *self.last_seen}


def note(db: Connection, reports: Mapping[str, WorkerReport]) -> None:
    """By their holders."""
    known, at = set(db.scalars(_KNOWN, {"holders": list(reports)})), now()
    rows = {
        holder: {"hardware": own.hardware, "seen_at": at, "report": own.model_dump_json(include=_REPORT)}
        for holder, own in reports.items()
    }
    if known:
        db.execute(_CHANGE, [{"of": holder, **rows[holder]} for holder in known])
    if new := rows.keys() - known:
        db.execute(insert(workers), [{"holder": holder, **rows[holder]} for holder in new])
        db.execute(delete(workers).where(W.seen_at < at - _REMEMBERED))


def read(db: Connection) -> WorkerRegistry:
    texts = db.scalars(select(W.report).where(W.seen_at > now() - _PRESENCE).order_by(W.holder))
    reports = list(map(WorkerReport.model_validate_json, texts))
    latest = dict(db.execute(select(W.hardware, func.max(W.seen_at)).group_by(W.hardware)).all())
    connected = [report for report in reports if report.state is not WorkerState.STOPPED]
    return WorkerRegistry(connected, {**dict.fromkeys(hardware_seen(db)), **latest})
