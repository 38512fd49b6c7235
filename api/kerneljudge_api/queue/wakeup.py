"""Waking idle workers through Redis.

The database is the real queue. An id in Redis only makes one idle worker ask the API for whichever job is
next, so ids may be lost or repeated. Without Redis, idle workers keep a long poll open instead.
"""

import logging
import zlib
from collections import defaultdict
from collections.abc import Collection

from redis import RedisError
from rq import Queue
from rq.job import Job

from kerneljudge._shared.hardware import satisfies
from kerneljudge._shared.redis_queues import connect, open_queue
from kerneljudge.models.evaluations import Priority
from kerneljudge_api.db.transactions import QueuedJob

_log = logging.getLogger(__name__)

_REDIS_TIMEOUT_S = 2
_MAX_QUEUE_LENGTH = 256  # Enough: a woken worker fills all its slots, and a busy one asks by itself.


class RedisWakeups:
    """Puts the ids of queued jobs into the RQ queues that workers wait on.

    Its calls to Redis block, so make them off the event loop. They do not raise if Redis is down.
    """

    def __init__(self, url: str) -> None:
        self._redis = connect(url, _REDIS_TIMEOUT_S)
        self._queues: dict[tuple[str | None, Priority], Queue] = {}
        self._hardware: tuple[Collection[str], Collection[str]] = (), ()
        self._is_down = False

    def set_hardware(self, present: Collection[str], known: Collection[str]) -> None:
        """Says which hardware the connected workers have, and which has ever been seen."""
        self._hardware = present, known

    def send(self, jobs: list[QueuedJob], *, are_new: bool) -> None:
        """Wakes workers for the jobs. Unless they `are_new`, those that Redis already has are skipped."""
        if self._is_down:  # Otherwise each submission would wait for a timeout. `ping` notices its return.
            return
        present, known = self._hardware
        groups = defaultdict(list)
        for job in jobs:
            groups[job.wanted_hardware, job.priority].append(job)
        try:
            for (wanted, priority), group in groups.items():
                suitable: list[str | None] = [
                    name for name in present if wanted and satisfies(name, wanted, known)
                ]
                for hardware in suitable or [None]:
                    self._enqueue(self._queue(hardware, priority), group, are_new=are_new)
        except RedisError as error:
            self._mark_down(error)

    def ping(self) -> bool:
        """Returns whether Redis answers."""
        try:
            self._redis.ping()
        except RedisError as error:
            self._mark_down(error)
            return False
        self._is_down = False
        return True

    def _mark_down(self, error: RedisError) -> None:
        if not self._is_down:
            _log.warning("Redis is not available, so workers have to ask for their jobs: %s", error)
        self._is_down = True

    def _queue(self, hardware: str | None, priority: Priority) -> Queue:
        """Returns the RQ queue. It is kept, because each new one asks the server for its version."""
        if (hardware, priority) not in self._queues:
            self._queues[hardware, priority] = open_queue(self._redis, hardware, priority)
        return self._queues[hardware, priority]

    def _enqueue(self, queue: Queue, jobs: list[QueuedJob], *, are_new: bool) -> None:
        suffix = f"{zlib.crc32(queue.name.encode()):x}"
        job_ids = {f"{job.id}-{job.attempts}-{suffix}": job.id for job in jobs[:_MAX_QUEUE_LENGTH]}
        rq_ids = list(job_ids) if are_new else self._missing(queue, list(job_ids))
        if rq_ids := rq_ids[: max(_MAX_QUEUE_LENGTH - queue.count, 0)]:
            queue.enqueue_many(
                [Queue.prepare_data("kerneljudge.judge", (job_ids[rq_id],), job_id=rq_id) for rq_id in rq_ids]
            )

    def _missing(self, queue: Queue, rq_ids: list[str]) -> list[str]:
        """Returns the ids of the RQ jobs that do not exist, or are not in the queue."""
        with self._redis.pipeline(transaction=False) as pipeline:
            for rq_id in rq_ids:
                pipeline.exists(Job.key_for(rq_id))
                pipeline.lpos(queue.key, rq_id)
            replies = pipeline.execute()
        found = zip(rq_ids, replies[::2], replies[1::2], strict=True)
        return [rq_id for rq_id, exists, position in found if not exists or position is None]
