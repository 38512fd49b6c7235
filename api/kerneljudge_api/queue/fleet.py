"""The workers, as their heartbeats describe them. Each API process keeps this in memory.

A worker's holder is the text that identifies it: its key's id, a colon, and the name that it gives.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import NamedTuple

from kerneljudge.models.evaluations import LostWorker, WorkerGroup, WorkerReport, WorkerState
from kerneljudge.models.worker_protocol import Heartbeat
from kerneljudge_api.db.transactions import now
from kerneljudge_api.queue.lanes import Lane

_CONNECTED_FOR_S = 7  # Three heartbeats.
_ALL_HEARD_AFTER_S = 2.5  # A little more than the time between two.
_REMEMBERED_FOR_S = 86_400
_MAX_SNAPSHOT_AGE_S = 0.5
_MAX_LOST_LISTED = 20


class LastHeartbeat(NamedTuple):
    """A worker's latest heartbeat, and when it came by the monotonic clock."""

    heartbeat: Heartbeat
    at: float


@dataclass(frozen=True)
class Fleet:
    """A snapshot of the workers, which any thread may read."""

    latest: Mapping[str, LastHeartbeat]
    known: Collection[str]
    """All hardware that a worker has or has had."""
    at: float

    @cached_property
    def connected(self) -> dict[str, Heartbeat]:
        """By holder, the latest heartbeat of each worker that has sent one lately and has not stopped."""
        recent = self._seen_within(_CONNECTED_FOR_S)
        return {
            name: recent[name] for name in sorted(recent) if recent[name].state is not WorkerState.STOPPED
        }

    @cached_property
    def ready(self) -> dict[str, Heartbeat]:
        """Those of `connected` that are taking jobs."""
        return {holder: one for holder, one in self.connected.items() if one.state is WorkerState.READY}

    @cached_property
    def groups(self) -> list[WorkerGroup]:
        """The workers that are taking jobs, grouped by hardware."""
        slots: dict[str, list[int]] = defaultdict(list)
        for worker in self.ready.values():
            slots[worker.hardware].append(worker.slots)
        return [
            WorkerGroup(hardware=name, workers=len(counts), slots=sum(counts))
            for name, counts in sorted(slots.items())
        ]

    @cached_property
    def present(self) -> list[str]:
        """The hardware of the connected workers, in whatever state they are."""
        return sorted({worker.hardware for worker in self.connected.values()})

    @cached_property
    def fingerprints(self) -> dict[str, str]:
        """The fingerprints of the workers that are taking jobs, each with its hardware."""
        return {one.fingerprint: one.hardware for one in self.ready.values() if one.fingerprint}

    def fingerprint_of(self, holder: str) -> str | None:
        return self.latest[holder].heartbeat.fingerprint if holder in self.latest else None

    def reports(self) -> list[WorkerReport]:
        """Returns what callers may see of the connected workers."""
        return [WorkerReport(**dict(worker)) for worker in self.connected.values()]

    def lost(self) -> list[LostWorker]:
        """Returns the workers that fell silent without having stopped, the latest first."""
        return [
            LostWorker(name=one.name, hardware=one.hardware, seen_at=now() - timedelta(seconds=self.at - at))
            for one, at in sorted(self.latest.values(), key=lambda last: -last.at)
            if self.at - at >= _CONNECTED_FOR_S and one.state is not WorkerState.STOPPED
        ][:_MAX_LOST_LISTED]

    def silence_s(self, holder: str) -> float:
        """Returns how long ago that worker's latest heartbeat came."""
        return self.at - self.latest[holder].at if holder in self.latest else float("inf")

    def has_worker_for(self, lane: Lane, patience_s: float) -> bool:
        """Whether a worker that may take the lane's jobs is connected, or was within `patience_s`."""
        recent = self._seen_within(max(_CONNECTED_FOR_S, patience_s)).values()
        return any(lane.suits_worker(one.hardware, one.backends, self.known) for one in recent)

    def hardware_seen_within(self, seconds: float) -> set[str]:
        return {*self.present, *(one.hardware for one in self._seen_within(seconds).values())}

    def _seen_within(self, seconds: float) -> dict[str, Heartbeat]:
        return {holder: last.heartbeat for holder, last in self.latest.items() if self.at - last.at < seconds}


class WorkerRegistry:
    """The latest heartbeat of each worker of the last day. Use it on the event loop only."""

    def __init__(self, known_hardware: Iterable[str]) -> None:
        self._known = frozenset(known_hardware)
        self._latest: dict[str, LastHeartbeat] = {}
        self._snapshot: Fleet | None = None
        self._complete_at = time.monotonic() + (_ALL_HEARD_AFTER_S if self._known else 0)

    @property
    def is_complete(self) -> bool:
        """Whether each worker has had time to send a heartbeat since this process started."""
        return time.monotonic() >= self._complete_at

    async def wait_until_complete(self) -> None:
        """Call it before deciding anything from the absence of a worker."""
        await asyncio.sleep(self._complete_at - time.monotonic())

    def record(self, holder: str, heartbeat: Heartbeat) -> bool:
        """Notes a heartbeat. Returns whether it changes which jobs the worker can take."""
        if holder in self._latest and heartbeat.sequence < self._latest[holder].heartbeat.sequence:
            return False  # It came through another process, and was overtaken.
        before = self.fleet().connected.get(holder)
        self._latest[holder] = LastHeartbeat(heartbeat, time.monotonic())
        if has_changed := before is None or _abilities(before) != _abilities(heartbeat):
            self._known |= {heartbeat.hardware}
            self._snapshot = None
        return has_changed

    def fleet(self, max_age_s: float = _MAX_SNAPSHOT_AGE_S) -> Fleet:
        """Returns a snapshot. Only its times and the workers' load may be out of date, by `max_age_s`."""
        at = time.monotonic()
        if self._snapshot is None or at - self._snapshot.at >= max_age_s:
            self._latest = {
                name: last for name, last in self._latest.items() if at - last.at < _REMEMBERED_FOR_S
            }
            self._snapshot = Fleet(dict(self._latest), self._known, at)
        return self._snapshot


def _abilities(worker: Heartbeat) -> tuple[object, ...]:
    return worker.state, worker.hardware, worker.slots, worker.backends, worker.fingerprint
