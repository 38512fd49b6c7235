"""The status of the deployment: which workers are connected, whether Redis is up, and what is queued."""

from starlette.concurrency import run_in_threadpool

from kerneljudge.models.evaluations import QueueState
from kerneljudge.models.worker_protocol import Health
from kerneljudge.version import __version__
from kerneljudge_api.db.engine import explain_open_errors, read_transaction
from kerneljudge_api.service.core import Service
from kerneljudge_api.workers import registry
from kerneljudge_api.workers.queue_report import QueueReport
from kerneljudge_api.workers.registry import Fleet


class StatusMonitor:
    """This process's view of the workers and of Redis. The sweeper refreshes it every second."""

    fleet: Fleet
    """The workers, as of the last refresh."""
    redis_up: bool
    """Whether Redis answered when it was last asked. True if the deployment does not use Redis."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self.redis_up = True
        with explain_open_errors(service.settings), read_transaction(service.database.engine) as db:
            self._set_fleet(registry.read_fleet(db))

    async def refresh(self, *, retry_redis: bool = False) -> Fleet:
        """Updates `fleet` and `redis_up`, and returns the fleet.

        Asking a Redis that is down is slow, so that is done only with `retry_redis`.
        """
        wakeups = self._service.wakeups
        if wakeups and (self.redis_up or retry_redis):
            self.redis_up = await run_in_threadpool(wakeups.ping)
        self._set_fleet(await self._service.database.read(registry.read_fleet))
        return self.fleet

    async def health(self) -> Health:
        """Returns the service's health. Raises if the database cannot be read."""
        fleet = await self.refresh()
        return Health(
            status="ok" if self.redis_up else "degraded",
            version=__version__,
            queue="redis" if self._service.wakeups else "direct",
            hardware=[group.hardware for group in fleet.ready],
        )

    async def queue_state(self, *, sees_trials: bool) -> QueueState:
        """Returns the queue's sizes, the running jobs, the next jobs and the workers."""
        fleet = await self.refresh()
        return await self._service.database.read(
            lambda db: QueueReport(db, fleet, sees_trials=sees_trials).state()
        )

    def _set_fleet(self, fleet: Fleet) -> None:
        self.fleet = fleet
        if self._service.wakeups:
            self._service.wakeups.set_hardware(fleet.present, fleet.known)
