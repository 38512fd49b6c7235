"""The queue's periodic upkeep: expired leases, jobs that no worker can run, and lost wake-ups."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from datetime import timedelta

from sqlalchemy import Connection

from kerneljudge._shared.hardware import satisfies
from kerneljudge.models.results import Result, Verdict
from kerneljudge_api.db.engine import describe_failure
from kerneljudge_api.db.transactions import QueuedJob, Transaction, now
from kerneljudge_api.queue import lanes, scheduler
from kerneljudge_api.queue.lanes import Lane
from kerneljudge_api.service.core import Service
from kerneljudge_api.workers import completion, registry, results
from kerneljudge_api.workers.registry import Fleet
from kerneljudge_api.workers.status import StatusMonitor

_log = logging.getLogger(__name__)

_INTERVAL_S = 1
_WAKEUPS_PER_LANE = 16
_MAX_UNSUPPORTED_PER_SWEEP = 500


class Sweeper:
    """The background task that keeps the queue moving when a worker or Redis fails."""

    def __init__(self, service: Service, monitor: StatusMonitor) -> None:
        self._service = service
        self._monitor = monitor
        self._workers_present_since = now()

    async def run_forever(self) -> None:
        """Runs until it is cancelled. Its two loops are separate, so that a slow Redis delays no lease."""
        await asyncio.gather(_repeat(self._sweep), _repeat(self._resend_wakeups))

    async def _sweep(self) -> None:
        await self._service.write(self._sweep_queue)

    async def _resend_wakeups(self) -> None:
        """Wakes workers for the first jobs of each lane, which Redis may have lost or never been sent."""
        await self._monitor.refresh(retry_redis=True)
        if jobs := await self._service.database.read(_first_jobs_of_each_lane):
            await self._service.wake_workers(jobs, are_new=False)

    def _sweep_queue(self, tx: Transaction) -> None:
        results.retry_expired_leases(tx, self._service.settings.lease_s)
        fleet = self._monitor.fleet
        if not fleet.present:
            self._workers_present_since = now()
        elif unserved := [lane for lane in lanes.non_empty(tx.db) if self._is_unserved(tx, lane, fleet)]:
            fleet = registry.read_fleet(tx.db)  # A suitable worker may have only just joined.
            unserved = [lane for lane in unserved if self._is_unserved(tx, lane, fleet)]
            _finish_as_unsupported(tx, unserved, fleet.present)

    def _is_unserved(self, tx: Transaction, lane: Lane, fleet: Fleet) -> bool:
        """Whether the lane wants hardware or back ends that are not worth waiting for."""
        patience_s = self._service.settings.hardware_patience_s
        has_waited = now() - self._workers_present_since > timedelta(seconds=patience_s)
        if lane.backends and has_waited and not registry.has_worker_for(tx.db, lane, fleet.known, patience_s):
            return True
        return self._lacks_hardware(lane, fleet)

    def _lacks_hardware(self, lane: Lane, fleet: Fleet) -> bool:
        """Whether the lane wants hardware that no worker has, and that is not worth waiting for.

        Hardware that has been seen before gets `hardware_patience_s` to come back. That time counts only
        while other workers are connected.
        """
        if lane.hardware is None:
            return False
        suitable = [name for name in fleet.known if satisfies(name, lane.hardware, fleet.known)]
        cutoff = now() - timedelta(seconds=self._service.settings.hardware_patience_s)
        return not any(
            name in fleet.present
            or max(fleet.last_seen.get(name) or cutoff, self._workers_present_since) > cutoff
            for name in suitable
        )


async def _repeat(task: Callable[[], Awaitable[None]]) -> None:
    """Runs the task every second. A database failure that persists is logged only once."""
    logged_cause = None
    while True:
        try:
            await task()
            logged_cause = None
        except Exception as error:  # noqa: BLE001 - the loop must survive any error
            if (cause := describe_failure(error)) is None or cause != logged_cause:
                _log.error("The sweep failed, and will be tried again. %s", cause or "", exc_info=not cause)
            logged_cause = cause
        await asyncio.sleep(_INTERVAL_S)


def _finish_as_unsupported(tx: Transaction, unserved: list[Lane], present: list[str]) -> None:
    remaining = _MAX_UNSUPPORTED_PER_SWEEP
    for lane in unserved[:remaining]:
        message = f"No worker has {lane.hardware!r}. The workers have: {', '.join(present)}."
        if lane.backends:
            message = f"No worker that suits the submission has {' and '.join(lane.backends)} any more."
        result = Result.refusal(Verdict.UNSUPPORTED, message)
        rows = completion.read_unfinished(tx, [job.id for job in scheduler.front(tx.db, lane, remaining)])
        completion.store_results(tx, [(row, result) for row in rows.values()])
        remaining -= len(rows)


def _first_jobs_of_each_lane(db: Connection) -> list[QueuedJob]:
    return [
        QueuedJob(row.id, row.attempts, lane.hardware, lane.priority)
        for lane in scheduler.runnable_lanes(db)
        for row in scheduler.front(db, lane, _WAKEUPS_PER_LANE)
    ]
