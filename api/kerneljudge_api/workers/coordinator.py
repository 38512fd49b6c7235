"""The coordinator, which serves the workers' requests: heartbeats, starts of jobs, and outcomes."""

import asyncio
from collections.abc import Awaitable, Callable

from cachetools import LRUCache
from sqlalchemy import Connection, insert, select
from sqlalchemy.exc import DBAPIError

from kerneljudge.models.evaluations import WorkerState
from kerneljudge.models.worker_protocol import AttemptFailure, Heartbeat
from kerneljudge_api.db.failures import is_damage
from kerneljudge_api.db.grouped_calls import GroupedCalls
from kerneljudge_api.db.notify import Notification
from kerneljudge_api.db.schema import hardware
from kerneljudge_api.db.transactions import AnyRow, Transaction
from kerneljudge_api.problems import lookup
from kerneljudge_api.queue import leases, starts
from kerneljudge_api.queue.fleet import Fleet
from kerneljudge_api.queue.lanes import QUEUE_TOPIC
from kerneljudge_api.queue.scheduler import FairScheduler, FreeSlot
from kerneljudge_api.queue.starts import Claim, JobFields
from kerneljudge_api.service.core import Service
from kerneljudge_api.submissions import repeats, result_cache
from kerneljudge_api.workers import results
from kerneljudge_api.workers.dispatcher import Dispatcher
from kerneljudge_api.workers.results import AttemptReport

# The order within one transaction. Starts are last, since finished jobs change which team is served next.
_OUTCOMES, _STARTS = range(2)
_MAX_CACHED_CHARS = 256 << 20
_MAX_TRIES = 10


class Coordinator:
    """The API's side of the worker protocol.

    Requests that arrive together share one transaction. So a public method hands its request to a group,
    along with a function that handles all requests of that kind at once.
    """

    def __init__(self, service: Service, dispatcher: Dispatcher) -> None:
        self._service, self._dispatcher = service, dispatcher
        self._reads = GroupedCalls[Connection](service.database.read)
        self._writes = GroupedCalls[Transaction](service.write_rows)
        self._sources = LRUCache[str, str](_MAX_CACHED_CHARS, len)
        self._stored_hardware = set(service.fleet.known)
        self._unshared: dict[str, Heartbeat] = {}
        self._fleet: Fleet = service.fleet
        """The snapshot that the groups' functions use, since they run on other threads."""

    async def heartbeat(self, holder: str, heartbeat: Heartbeat) -> list[str]:
        """Notes the worker's state and renews its leases. Returns the ids of the jobs that it has lost."""
        service = self._service
        is_new_judge = (
            heartbeat.state is WorkerState.READY and heartbeat.fingerprint not in service.fleet.fingerprints
        )
        service.on_heartbeat(holder, heartbeat)
        if service.notifier.is_enabled:
            self._unshared[holder] = heartbeat
        if heartbeat.hardware not in self._stored_hardware:
            await service.write(_remember_hardware, heartbeat.hardware)
            self._stored_hardware.add(heartbeat.hardware)
        if is_new_judge and heartbeat.fingerprint:
            # Repeats that were sent while no such worker was there can be answered now.
            digests = await service.database.read(
                result_cache.queued_digests_known_to, [heartbeat.fingerprint]
            )
            if digests:
                await service.write_rows(repeats.settle, digests)
        return await self._reads.add(leases.lost_jobs, (holder, heartbeat.jobs)) if heartbeat.jobs else []

    async def share_heartbeats(self) -> None:
        """Passes the heartbeats that have come since the last call on to the other API processes."""
        if self._unshared:
            notification, self._unshared = Notification(heartbeats=self._unshared), {}
            await asyncio.to_thread(self._service.notifier.send_alone, notification)

    async def start(self, claim: Claim) -> JobFields | None:
        """Starts the job that a worker has dequeued, unless it is no longer queued or does not suit it."""
        return await self._job_for(claim, self._writes.add(starts.start_jobs, claim, order=_STARTS))

    async def _job_for(self, claim: Claim, started: Awaitable[AnyRow | None]) -> JobFields | None:
        row = await started
        self._dispatcher.after_start(was_planned=row is not None)
        return None if row is None else await self._read_job(row, claim.slot)

    async def start_next(
        self, slot: FreeSlot, wait_s: float, is_disconnected: Callable[[], Awaitable[bool]]
    ) -> JobFields | None:
        """Starts the next job for a worker that asks without Redis, waiting up to `wait_s` for one."""

        async def try_to_start() -> AnyRow | None:
            for tries in range(_MAX_TRIES):  # Another worker may get the chosen job first.
                self._fleet = self._service.fleet
                if not await self._reads.add(self._choose, slot):
                    break
                if wait_s and await is_disconnected():  # The job would be lost until its lease ended.
                    break
                if row := await self._writes.add(self._choose_and_start, slot, order=_STARTS):
                    self._dispatcher.after_start(was_planned=False)
                    return row
                await asyncio.sleep(0.005 * tries)
            return None

        row = await self._service.long_polls.until(QUEUE_TOPIC, try_to_start, bool, wait_s)
        return None if row is None else await self._read_job(row, slot)

    def _choose(self, db: Connection, slots: list[FreeSlot]) -> list[Claim | None]:
        scheduler = FairScheduler(db, self._service.turns, len(slots), self._fleet.known)
        return [
            Claim(job.id, job.attempts + 1, slot) if (job := scheduler.choose(slot)) else None
            for slot in slots
        ]

    def _choose_and_start(self, tx: Transaction, slots: list[FreeSlot]) -> list[AnyRow | None]:
        claims = self._choose(tx.db, slots)
        rows = iter(starts.start_jobs(tx, [claim for claim in claims if claim]))
        return [next(rows) if claim else None for claim in claims]

    async def finish_attempt(
        self, report: AttemptReport, claim: Claim | None = None
    ) -> tuple[bool, JobFields | None]:
        """Records a result or a failure, and then does as `start` for any claim.

        Returns whether the report was from the job's holder, and the job that has started.
        """
        if results.may_go_to_another_worker(report.outcome):
            await self._service.workers.wait_until_complete()
        self._fleet = self._service.fleet
        recorded = self._writes.add(self._record_outcomes, report, order=_OUTCOMES)
        if claim is None:
            is_accepted = await recorded
            await self._dispatcher.after_end()
            return is_accepted, None
        started = self._writes.add(starts.start_jobs, claim, order=_STARTS)
        return await recorded, await self._job_for(claim, started)

    def _record_outcomes(self, tx: Transaction, reports: list[AttemptReport]) -> list[bool]:
        return results.record_outcomes(tx, reports, self._fleet, self._service.settings.hardware_patience_s)

    async def _read_job(self, row: AnyRow, slot: FreeSlot) -> JobFields | None:
        """Returns a job that has started. One whose texts are damaged fails, so that it holds up no other."""
        try:
            job = await self._reads.add(starts.read_jobs, row)
            source = await self._problem_source(job["problem_version"])
            return job | {"problem_source": source, "may_dequeue_early": self._dispatcher.is_order_fixed}
        except DBAPIError as error:
            if not is_damage(error):
                raise
        failure = AttemptFailure(reason="its stored text is damaged")
        await self.finish_attempt(AttemptReport(row.id, slot.holder, row.attempts + 1, failure))
        return None

    async def _problem_source(self, version: str | None) -> str | None:
        """Returns the text of a job's problem. If that is not stored, the worker's verdict will say so."""
        if version is None:
            return None
        if (source := self._sources.get(version)) is None:
            source = await self._service.database.read(lookup.source_of, version)
            if source is not None and len(source) <= _MAX_CACHED_CHARS:
                self._sources[version] = source
        return source


def _remember_hardware(tx: Transaction, name: str) -> None:
    if tx.db.scalar(select(hardware.c.name).where(hardware.c.name == name)) is None:
        tx.db.execute(insert(hardware).values(name=name))
