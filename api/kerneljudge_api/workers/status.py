"""The status of the deployment: whether jobs can be claimed, whether Redis is up, and what is queued."""

from sqlalchemy import Connection

from kerneljudge.models.evaluations import QueueState
from kerneljudge.models.worker_protocol import Health
from kerneljudge.version import __version__
from kerneljudge_api.db.engine import check_schema_is_ours
from kerneljudge_api.exceptions import Unavailable
from kerneljudge_api.queue import lanes, scheduler
from kerneljudge_api.service.core import Service
from kerneljudge_api.workers.dispatcher import Dispatcher
from kerneljudge_api.workers.queue_report import QueueReport


class StatusMonitor:
    """This process's view of the deployment."""

    def __init__(self, service: Service, dispatcher: Dispatcher) -> None:
        self._service, self._dispatcher = service, dispatcher

    async def check(self) -> None:
        """Raises unless submissions can be stored, and their jobs claimed."""
        self._service.check_can_store()
        await self._service.database.read(_read_what_a_claim_reads)
        if self._service.is_failing_to_write:
            raise Unavailable("The database fails to write, so no job can be claimed. The log has the cause.")

    async def health(self) -> Health:
        return Health(
            status="ok" if await self._dispatcher.is_redis_up() else "degraded",
            version=__version__,
            queue="redis" if self._service.settings.redis_url else "direct",
            hardware=[group.hardware for group in self._service.fleet.groups],
        )

    async def queue_state(self, *, sees_trials: bool) -> QueueState:
        """Returns the queue's sizes, the running jobs, the next jobs and the workers."""
        fleet, turns = self._service.workers.fleet(max_age_s=0), self._service.turns
        return await self._service.database.read(
            lambda db: QueueReport(db, fleet, sees_trials=sees_trials).state(turns)
        )


def _read_what_a_claim_reads(db: Connection) -> None:
    check_schema_is_ours(db)
    for lane in lanes.non_empty(db)[:1]:
        scheduler.front(db, lane, 1)
