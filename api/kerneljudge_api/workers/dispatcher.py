"""The dispatcher, which keeps the RQ queues filled in the scheduler's order.

Each pass plans all queues from one snapshot of the database, and replaces their content. It remembers no job,
so every API process can run one, and the next pass repairs whatever Redis has lost.
"""

import asyncio
import contextlib
import logging
import time
from concurrent.futures import ThreadPoolExecutor

from redis import RedisError

from kerneljudge_api.db.engine import read_transaction
from kerneljudge_api.queue.fleet import Fleet
from kerneljudge_api.queue.plan import make_plan
from kerneljudge_api.queue.rq_queues import RqQueues
from kerneljudge_api.service.core import Service
from kerneljudge_api.service.periodic import repeat

_log = logging.getLogger(__name__)

_MAX_PAUSE_S = 0.5
_TIDY_INTERVAL_S = 2


class Dispatcher:
    """The background task that fills the RQ queues. Without Redis it does nothing."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._queues = RqQueues(service.settings.redis_url) if service.settings.redis_url else None
        self._thread = ThreadPoolExecutor(1, "dispatcher")
        self._redis_up: bool | None = None if self._queues else True
        self._next_pass_done = asyncio.Event()
        self._spare_jobs = self._started_jobs = 0
        self._registered: tuple[Fleet | None, set[str]] = None, set()
        self._tidied_at = -float("inf")

    async def run_forever(self) -> None:
        if self._queues:
            with self._thread:
                await repeat("Filling the queues", self._run_pass, 0)

    async def is_redis_up(self) -> bool:
        """Whether Redis answered in the last pass. True if the deployment does not use Redis."""
        if self._redis_up is None:
            await self._wait_for_next_pass()
        return self._redis_up is not False

    @property
    def is_order_fixed(self) -> bool:
        """Whether the queues' order stays the same when a job ends."""
        return self._spare_jobs > 0

    def after_start(self, *, was_planned: bool) -> None:
        """Has the queues refilled if they are running short, or if they hold what they should not."""
        self._started_jobs += 1
        if not was_planned or self._started_jobs > self._spare_jobs:
            self._service.queue_changed.set()

    async def after_end(self) -> None:
        """Waits until the queues allow for a job that has ended, since its slot will dequeue another."""
        if self._queues and self._redis_up and not self.is_order_fixed:
            await self._wait_for_next_pass()

    async def _wait_for_next_pass(self) -> None:
        self._service.queue_changed.set()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_MAX_PAUSE_S):
                await self._next_pass_done.wait()

    async def _run_pass(self) -> None:
        self._service.queue_changed.clear()
        done, self._next_pass_done, self._started_jobs = self._next_pass_done, asyncio.Event(), 0
        try:
            await asyncio.get_running_loop().run_in_executor(self._thread, self._fill, self._service.fleet)
            self._redis_up = True
        except RedisError as error:
            if self._redis_up is not False:
                _log.warning("Redis is not available, so workers have to ask for their jobs: %s", error)
            self._redis_up = False
        finally:
            done.set()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_MAX_PAUSE_S):
                await (self._service.queue_changed if self._redis_up else asyncio.Event()).wait()

    def _fill(self, fleet: Fleet) -> None:
        """Fills the queues of the ready workers that are in RQ's registry. Any others ask the API."""
        assert self._queues is not None
        if self._registered[0] is not fleet:
            self._registered = fleet, self._queues.registered_workers()
        workers = {holder: one for holder, one in fleet.ready.items() if one.name in self._registered[1]}
        queues: dict[str, list[str]] = {}
        if workers:
            with read_transaction(self._service.database.engine) as db:
                queues, self._spare_jobs = make_plan(db, workers, self._service.turns, fleet.known)
        self._queues.replace(queues)
        if time.monotonic() - self._tidied_at > _TIDY_INTERVAL_S:
            self._queues.tidy()
            self._tidied_at = time.monotonic()
