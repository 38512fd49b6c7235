"""The coordinator, which serves the workers' requests: heartbeats, requests for a job, and outcomes."""

from collections.abc import Awaitable, Callable

from cachetools import LRUCache

from kerneljudge.models.evaluations import WorkerState
from kerneljudge.models.worker_protocol import Heartbeat, Job
from kerneljudge_api.db.group_commit import GroupCommit
from kerneljudge_api.db.transactions import Transaction
from kerneljudge_api.problems import lookup
from kerneljudge_api.queue import leases
from kerneljudge_api.queue.scheduler import FreeSlot
from kerneljudge_api.service.core import QUEUE_TOPIC, Service
from kerneljudge_api.submissions import repeats, result_cache
from kerneljudge_api.workers import registry, results
from kerneljudge_api.workers.results import AttemptReport
from kerneljudge_api.workers.status import StatusMonitor

# The order within one transaction. Leasing is last, since finished jobs change which team is served next.
_HEARTBEATS, _OUTCOMES, _LEASES = range(3)
_MAX_CACHED_CHARS = 256 << 20


class Coordinator:
    """The API's side of the worker protocol.

    Requests that arrive together share one transaction. So each public method hands its request to the group
    commit, along with the method below it, which handles all requests of that kind at once.
    """

    def __init__(self, service: Service, monitor: StatusMonitor) -> None:
        self._service = service
        self._monitor = monitor
        self._lease_s = service.settings.lease_s
        self._group_commit = GroupCommit(service.write)
        self._sources = LRUCache[str, str](_MAX_CACHED_CHARS, len)

    async def heartbeat(self, holder: str, heartbeat: Heartbeat) -> list[str]:
        """Records the worker's state and renews its leases. Returns the ids of the jobs that it has lost."""
        lost = await self._group_commit.run(self._record_heartbeats, (holder, heartbeat), order=_HEARTBEATS)
        if heartbeat.hardware not in self._monitor.fleet.known:
            await self._monitor.refresh()
        return lost

    def _record_heartbeats(self, tx: Transaction, heartbeats: list[tuple[str, Heartbeat]]) -> list[list[str]]:
        before = result_cache.ready_fingerprints(tx.db)
        registry.record_reports(tx.db, dict(heartbeats))
        ready = {heartbeat.fingerprint for _, heartbeat in heartbeats if heartbeat.state is WorkerState.READY}
        if new := [fingerprint for fingerprint in ready if fingerprint and fingerprint not in before]:
            # Repeats that were sent while no such worker was there can be answered now.
            repeats.settle(tx, result_cache.queued_digests_known_to(tx.db, new))
        claims = [(holder, heartbeat.jobs) for holder, heartbeat in heartbeats]
        return leases.renew(tx.db, claims, self._lease_s)

    async def next_job(
        self, slot: FreeSlot, wait_s: float, is_disconnected: Callable[[], Awaitable[bool]]
    ) -> Job | None:
        """Leases the next job that suits the slot, waiting up to `wait_s` for one to be queued."""

        async def try_to_lease() -> Job | None:
            if wait_s and await is_disconnected():  # The job would be lost until its lease ended.
                return None
            return await self._group_commit.run(self._lease_jobs, slot, order=_LEASES)

        job = await self._service.long_polls.until(QUEUE_TOPIC, try_to_lease, bool, wait_s)
        return None if job is None else await self._with_problem_source(job)

    def _lease_jobs(self, tx: Transaction, slots: list[FreeSlot]) -> list[Job | None]:
        return leases.lease_next_jobs(tx, slots, self._lease_s, self._monitor.fleet.known)

    async def finish_attempt(self, report: AttemptReport) -> bool:
        """Records a result or a failure. Returns False, and changes nothing, unless it is from the holder."""
        return await self._group_commit.run(self._record_outcomes, report, order=_OUTCOMES)

    def _record_outcomes(self, tx: Transaction, reports: list[AttemptReport]) -> list[bool]:
        patience_s = self._service.settings.hardware_patience_s
        return results.record_outcomes(tx, reports, self._monitor.fleet, patience_s)

    async def _with_problem_source(self, job: Job) -> Job:
        """Adds the text of the job's problem. If that is not stored, the worker's verdict will say so."""
        if job.problem_version is None:
            return job
        if (source := self._sources.get(job.problem_version)) is None:
            source = await self._service.database.read(lookup.source_of, job.problem_version)
            if source is not None and len(source) <= _MAX_CACHED_CHARS:
                self._sources[job.problem_version] = source
        return job.model_copy(update={"problem_source": source})
