"""Getting evaluations to workers. The record is the truth; a queue only makes the hand-over prompt."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterable
from functools import cache, partial
from typing import Protocol

from redis import RedisError
from rq import Queue, Worker
from rq.job import Job
from rq.serializers import JSONSerializer

from kerneljudge.evaluations import WorkerGroup
from kerneljudge.hardware import find_hardware
from kerneljudge.queues import HARDWARE_PREFIX, connect, open_queue
from kerneljudge_api.record import Ticket

_log = logging.getLogger(__name__)

_REDIS_TIMEOUT_S = 2
_PRESENCE_S = 10
_AT_ONCE = 500


class Dispatcher(Protocol):
    name: str

    def offer(self, tickets: list[Ticket], *, are_new: bool) -> None:
        """Make sure that each is on its way. Offering one twice does no harm, and a failure is not raised."""

    def workers(self) -> list[WorkerGroup] | None:
        """Those that are connected, or None if the queue cannot be reached."""

    def note_worker(self, hardware: str, slot: str) -> None:
        """For each sign of life."""


class RedisDispatcher:
    name = "redis"

    def __init__(self, url: str) -> None:
        self._redis = connect(url, _REDIS_TIMEOUT_S)
        self._queue = cache(partial(open_queue, self._redis))  # A new one would ask for the server's version.

    def offer(self, tickets: list[Ticket], *, are_new: bool) -> None:
        try:
            wanted = {ticket.wanted_hardware for ticket in tickets}
            present = [group.hardware for group in self._present()] if any(wanted) else []
            # If nobody has the hardware, whichever worker is free says so in the verdict.
            matched = {name: find_hardware(name or "", present) for name in wanted}
            groups = defaultdict(list)
            for ticket in tickets:
                groups[matched[ticket.wanted_hardware], ticket.priority].append(ticket)
            for where, own in groups.items():
                queue = self._queue(*where)
                self._enqueue(queue, own if are_new else self._missing(queue, own))
        except RedisError as error:
            _log.warning("Redis is not available; submissions wait in the database: %s", error)

    def workers(self) -> list[WorkerGroup] | None:
        try:
            return self._present()
        except RedisError:
            return None

    def note_worker(self, hardware: str, slot: str) -> None:
        """RQ keeps track of them."""

    def _enqueue(self, queue: Queue, tickets: list[Ticket]) -> None:
        jobs = [Queue.prepare_data("kerneljudge.judge", args=(t.id,), job_id=_job_id(t)) for t in tickets]
        for start in range(0, len(jobs), _AT_ONCE):
            queue.enqueue_many(jobs[start : start + _AT_ONCE])

    def _missing(self, queue: Queue, tickets: list[Ticket]) -> list[Ticket]:
        with self._redis.pipeline(transaction=False) as asking:
            for job_id in map(_job_id, tickets):
                asking.exists(Job.key_for(job_id))
                asking.lpos(queue.key, job_id)
            answers = asking.execute()
        found = zip(tickets, answers[::2], answers[1::2], strict=True)
        return [ticket for ticket, exists, place in found if not exists or place is None]

    def _present(self) -> list[WorkerGroup]:
        return _grouped(
            (name.removeprefix(HARDWARE_PREFIX), worker.name)
            for worker in Worker.all(self._redis, serializer=JSONSerializer)
            for name in worker.queue_names()
            if name.startswith(HARDWARE_PREFIX)
        )


class DirectDispatcher:
    """Without Redis, workers ask the API for the first queued evaluation."""

    name = "direct"

    def __init__(self) -> None:
        self._seen: dict[tuple[str, str], float] = {}

    def offer(self, tickets: list[Ticket], *, are_new: bool) -> None:
        """The record is the queue, so there is nothing to add to."""

    def workers(self) -> list[WorkerGroup]:
        return _grouped(key for key, at in self._seen.copy().items() if time.monotonic() - at < _PRESENCE_S)

    def note_worker(self, hardware: str, slot: str) -> None:
        self._seen[hardware, slot] = time.monotonic()

    def suits(self, ticket: Ticket, hardware: str) -> bool:
        present = [group.hardware for group in self.workers()] if ticket.wanted_hardware else []
        return find_hardware(ticket.wanted_hardware or "", present) in (None, hardware)


def _job_id(ticket: Ticket) -> str:
    return f"{ticket.id}-{ticket.attempts}"


def _grouped(slots: Iterable[tuple[str, str]]) -> list[WorkerGroup]:
    """From each slot's hardware and name. A name is its worker's, a dash, and its own part."""
    names = defaultdict(list)
    for hardware, slot in slots:
        names[hardware].append(slot.rpartition("-")[0])
    return [
        WorkerGroup(hardware=key, workers=len(set(own)), slots=len(own)) for key, own in sorted(names.items())
    ]
