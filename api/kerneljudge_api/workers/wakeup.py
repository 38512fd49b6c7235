"""Waking workers. The record is the queue: an id in Redis has one idle worker ask for whatever is next."""

import logging
import time
import zlib
from collections import defaultdict
from collections.abc import Iterable
from functools import cache, partial
from typing import Protocol

from redis import RedisError
from rq import Queue, Worker
from rq.job import Job
from rq.serializers import JSONSerializer

from kerneljudge._shared.hardware import suits
from kerneljudge._shared.redis_queues import HARDWARE_PREFIX, connect, open_queue
from kerneljudge.models.evaluations import WorkerGroup
from kerneljudge_api.db.transactions import Ticket
from kerneljudge_api.workers.registry import WorkerRegistry

_log = logging.getLogger(__name__)

_REDIS_TIMEOUT_S = 2
_PRESENCE_S = 10
_LONGEST = 256  # A worker that wakes fills all of its slots, and a busy one asks by itself.


class Dispatcher(Protocol):
    name: str

    def offer(self, tickets: list[Ticket], fleet: WorkerRegistry, *, are_new: bool) -> None:
        """Offering one twice does no harm, and a failure is not raised."""

    def workers(self) -> list[WorkerGroup] | None:
        """Those that have made themselves known to the queue, or None if the queue cannot be reached."""

    def note_worker(self, hardware: str, slot: str) -> None:
        """For each sign of life of one that sends no heartbeats."""


class RedisDispatcher:
    name = "redis"

    def __init__(self, url: str) -> None:
        self._redis = connect(url, _REDIS_TIMEOUT_S)
        self._queue = cache(partial(open_queue, self._redis))  # A new one would ask for the server's version.
        self._is_away = False

    def offer(self, tickets: list[Ticket], fleet: WorkerRegistry, *, are_new: bool) -> None:
        if self._is_away:  # Or each submission would wait for it. The sweep finds out when it is back.
            return
        present, known, groups = fleet.present, fleet.known, defaultdict(list)
        for ticket in tickets:
            groups[ticket.wanted_hardware, ticket.priority].append(ticket)
        try:
            for (wanted, priority), own in groups.items():
                able: list[str | None] = [name for name in present if wanted and suits(name, wanted, known)]
                for hardware in able or [None]:
                    self._enqueue(self._queue(hardware, priority), own, are_new=are_new)
        except RedisError as error:
            self._note_failure(error)

    def workers(self) -> list[WorkerGroup] | None:
        try:
            found = self._present()
        except RedisError as error:
            self._note_failure(error)
            return None
        self._is_away = False
        return found

    def note_worker(self, hardware: str, slot: str) -> None:
        """RQ keeps track of them."""

    def _note_failure(self, error: RedisError) -> None:
        if not self._is_away:
            _log.warning("Redis is not available, so workers have to ask for their jobs: %s", error)
        self._is_away = True

    def _enqueue(self, queue: Queue, tickets: list[Ticket], *, are_new: bool) -> None:
        own = {f"{t.id}-{t.attempts}-{zlib.crc32(queue.name.encode()):x}": t for t in tickets[:_LONGEST]}
        ids = (list(own) if are_new else self._missing(queue, list(own)))[: max(_LONGEST - queue.count, 0)]
        if ids:
            queue.enqueue_many([Queue.prepare_data("kerneljudge.judge", (own[n].id,), job_id=n) for n in ids])

    def _missing(self, queue: Queue, job_ids: list[str]) -> list[str]:
        with self._redis.pipeline(transaction=False) as asking:
            for job_id in job_ids:
                asking.exists(Job.key_for(job_id))
                asking.lpos(queue.key, job_id)
            answers = asking.execute()
        found = zip(job_ids, answers[::2], answers[1::2], strict=True)
        return [job_id for job_id, exists, place in found if not exists or place is None]

    def _present(self) -> list[WorkerGroup]:
        return _grouped(
            (name.removeprefix(HARDWARE_PREFIX), worker.name)
            for worker in Worker.all(self._redis, serializer=JSONSerializer)
            for name in worker.queue_names()
            if name.startswith(HARDWARE_PREFIX)
        )


class DirectDispatcher:
    """Without Redis, idle workers keep a request open."""

    name = "direct"

    def __init__(self) -> None:
        self._seen: dict[tuple[str, str], float] = {}

    def offer(self, tickets: list[Ticket], fleet: WorkerRegistry, *, are_new: bool) -> None:
        """The record is the queue, so there is nothing to add to."""

    def workers(self) -> list[WorkerGroup]:
        return _grouped(key for key, at in self._seen.copy().items() if time.monotonic() - at < _PRESENCE_S)

    def note_worker(self, hardware: str, slot: str) -> None:
        self._seen[hardware, slot] = time.monotonic()


def _grouped(slots: Iterable[tuple[str, str]]) -> list[WorkerGroup]:
    """From each slot's hardware and name. A name is its worker's, a dash, and its own part."""
    names = defaultdict(list)
    for hardware, slot in slots:
        names[hardware].append(slot.rpartition("-")[0])
    return [
        WorkerGroup(hardware=key, workers=len(set(own)), slots=len(own)) for key, own in sorted(names.items())
    ]
