"""Getting stored submissions to workers. The record is the truth; a queue only makes the hand-over prompt."""

import logging
import time
from typing import Protocol

from redis import RedisError
from rq import Queue, Worker
from rq.serializers import JSONSerializer

from kerneljudge.hardware import find_hardware
from kerneljudge.queues import HARDWARE_PREFIX, connect, open_queue
from kerneljudge_api.store import Ticket

_log = logging.getLogger(__name__)

_REDIS_TIMEOUT_S = 2
_PRESENCE_S = 10


class Dispatcher(Protocol):
    name: str

    def offer(self, tickets: list[Ticket]) -> None:
        """Make sure that each is on its way. Offering one twice does no harm, and a failure is not raised."""

    def hardware(self) -> list[str] | None:
        """What the connected workers run on, or None if the queue cannot be reached."""


class RedisDispatcher:
    name = "redis"

    def __init__(self, url: str) -> None:
        self._redis = connect(url, _REDIS_TIMEOUT_S)

    def offer(self, tickets: list[Ticket]) -> None:
        try:
            present = self._present() if any(ticket.wanted_hardware for ticket in tickets) else []
            for ticket in tickets:
                # If nobody has the hardware, whichever worker is free says so in the verdict.
                queue = open_queue(self._redis, find_hardware(ticket.wanted_hardware or "", present))
                self._enqueue_once(queue, ticket)
        except RedisError as error:
            _log.warning("Redis is not available; submissions wait in the database: %s", error)

    def hardware(self) -> list[str] | None:
        try:
            return self._present()
        except RedisError:
            return None

    def _enqueue_once(self, queue: Queue, ticket: Ticket) -> None:
        job_id = f"{ticket.id}-{ticket.attempts}"
        if not queue.job_class.exists(job_id, self._redis) or self._redis.lpos(queue.key, job_id) is None:
            queue.enqueue_call("kerneljudge.judge", args=(ticket.id,), job_id=job_id)

    def _present(self) -> list[str]:
        workers = Worker.all(self._redis, serializer=JSONSerializer)
        names = {name for worker in workers for name in worker.queue_names()}
        return sorted(
            name.removeprefix(HARDWARE_PREFIX) for name in names if name.startswith(HARDWARE_PREFIX)
        )


class DirectDispatcher:
    """Without Redis, workers ask the API for the oldest queued submission."""

    name = "direct"

    def __init__(self) -> None:
        self._seen: dict[str, float] = {}

    def offer(self, tickets: list[Ticket]) -> None:
        """The record is the queue, so there is nothing to add to."""

    def hardware(self) -> list[str]:
        return sorted(name for name, at in self._seen.copy().items() if time.monotonic() - at < _PRESENCE_S)

    def note_worker(self, hardware: str) -> None:
        self._seen[hardware] = time.monotonic()

    def suits(self, ticket: Ticket, hardware: str) -> bool:
        return find_hardware(ticket.wanted_hardware or "", self.hardware()) in (None, hardware)
