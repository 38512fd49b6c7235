"""The worker as RQ knows it: registered, with a heartbeat, and with one execution for each job that it holds.

It trusts nothing in Redis. RQ's own work loop loads each job and calls the function and callbacks that it
names, so this takes only the id from a queue, and loads nothing.
"""

import logging
import os
import socket
import threading
from collections.abc import Callable
from itertools import compress
from typing import Any

from redis.commands.core import Script
from rq import Queue, SimpleWorker, worker_registration
from rq.exceptions import DequeueTimeout
from rq.serializers import JSONSerializer
from rq.utils import now, utcformat
from rq.worker import WorkerStatus

from kerneljudge._shared.redis_queues import (
    connect,
    new_rq_job,
    open_queue,
    parse_rq_job_id,
    queue_names,
    rq_job_id,
)
from kerneljudge.models.evaluations import Priority, WorkerReport, WorkerState
from kerneljudge.models.worker_protocol import Job
from kerneljudge_worker.jobs import rq_scripts
from kerneljudge_worker.jobs.api_client import Slot

_log = logging.getLogger(__name__)

HEARTBEAT_INTERVAL_S = 2
_TTL_S = 8
"""How long RQ shows the worker and its jobs after its last heartbeat."""
_COUNTERS = {True: "successful_job_count", False: "failed_job_count"}


class RqWorker(SimpleWorker):
    """An RQ worker with several slots. Its methods raise `RedisError` if Redis is down."""

    connection_timeout = 2

    def __init__(self, redis_url: str, report: Callable[[], WorkerReport]) -> None:
        redis, first = connect(redis_url, self.connection_timeout), report()
        super().__init__([], first.name, connection=redis, serializer=JSONSerializer, prepare_for_work=False)
        self.hostname, self.pid = socket.gethostname(), os.getpid()
        self._report, self._last_report = report, first
        self._held: dict[str, str] = {}
        """The queue of each job that is running, by RQ's id."""
        self._start = redis.register_script(rq_scripts.START)
        self._finish = redis.register_script(rq_scripts.FINISH_AND_START_NEXT)
        self._lock = threading.Lock()  # Or a heartbeat could bring back a job that has just ended.
        self._has_left = False

    def dequeue(self, slot: Slot, wait_s: float) -> tuple[str, int] | None:
        """Return the evaluation's id and the attempt of the slot's next job, if one comes in time."""
        keys = [Queue.redis_queue_namespace_prefix + name for name in _queues_for(slot)]
        try:
            _, found = Queue.lpop(keys, wait_s, self.connection)  # type: ignore[arg-type]
        except DequeueTimeout:
            return None
        return self._parse(found)

    def give_back(self, evaluation_id: str, attempt: int) -> None:
        """Delete a job that was dequeued but not started. If it should still run, the API queues it again."""
        with self._lock:
            job_id = rq_job_id(evaluation_id, attempt)
            self._run(self._finish, self._held.pop(job_id, ""), job_id, "")

    def add_job(self, job: Job, *, tell_redis: bool) -> None:
        names = queue_names(self._last_report.hardware, tuple(self._last_report.backends))
        origin = names.rescores if job.priority is Priority.RESCORE else names.main
        with self._lock:
            self._held[job_id := rq_job_id(job.id, job.attempt)] = (
                names.suspects if job.is_suspect else origin
            )
            if tell_redis:
                self._show_job(job_id)

    def remove_job(self, job: Job, *, has_verdict: bool, tell_redis: bool) -> None:
        with self._lock:
            queue = self._held.pop(job_id := rq_job_id(job.id, job.attempt), "")
            if tell_redis:
                self._run(self._finish, queue, job_id, _COUNTERS[has_verdict])

    def replace_job(self, job: Job, slot: Slot, *, has_verdict: bool) -> tuple[str, int] | None:
        """Remove the job, and add the slot's next if one is queued. Return what `dequeue` does."""
        with self._lock:
            queue = self._held.pop(job_id := rq_job_id(job.id, job.attempt), "")
            found = self._run(self._finish, queue, job_id, _COUNTERS[has_verdict], *_queues_for(slot))
            if found and (parsed := self._parse(found[1])):
                self._held[rq_job_id(*parsed)] = found[0].decode()
                return parsed
        return None

    def send_heartbeat(self) -> None:
        """Keep the worker and its jobs from expiring. Whatever Redis has lost of them is written again."""
        report = self._report()
        with self._lock, self.connection.pipeline() as pipeline:
            if self._has_left:
                return
            self._last_report, names = report, queue_names(report.hardware, tuple(report.backends))
            if self.queue_names() != list(names) or not self.connection.hexists(self.key, "birth"):
                self.register_death()  # type: ignore[no-untyped-call]
                self.queues = [open_queue(self.connection, name) for name in names]
                self.register_birth()  # type: ignore[no-untyped-call]
            for job_id in self._held:
                self._show_job(job_id)
            worker_registration.register(self, pipeline)
            self.set_state(self._status(), pipeline)
            self.heartbeat(_TTL_S, pipeline)
            pipeline.execute()

    def leave(self) -> None:
        with self._lock, self.connection:
            self._has_left = True
            self.register_death()  # type: ignore[no-untyped-call]

    def _parse(self, job_id: bytes) -> tuple[str, int] | None:
        """Return what `dequeue` does. A job that the API has already given to this worker is passed over."""
        if (parsed := parse_rq_job_id(text := job_id.decode(errors="replace"))) is None:
            _log.warning("Dropped an RQ job that the API cannot have queued.")
        return None if text in self._held else parsed

    def _show_job(self, job_id: str) -> None:
        """Write the job as started, or keep it from expiring."""
        if not self._run(self._start, self._held[job_id], job_id):  # Redis has lost it, or never had it.
            new_rq_job(self.connection, job_id, self._held[job_id]).save()
            self._run(self._start, self._held[job_id], job_id)

    def _run(self, script: Script, *arguments: str) -> Any:
        at = now()
        return script(
            (), (self.name, self._status().value, _TTL_S, at.timestamp(), utcformat(at), *arguments)
        )

    def _status(self) -> WorkerStatus:
        if self._held:
            return WorkerStatus.BUSY
        return WorkerStatus.IDLE if self._last_report.state is WorkerState.READY else WorkerStatus.SUSPENDED


def _queues_for(slot: Slot) -> list[str]:
    is_read = (slot.takes_suspects, True, slot.takes_rescores)
    return list(compress(queue_names(slot.hardware, slot.backends), is_read))
