"""The worker as RQ knows it: registered, with a heartbeat, and with one execution for each job that it holds.

It trusts nothing in Redis. RQ's own work loop loads each job and calls the function and callbacks that it names,
so this takes only the id from a queue, and loads nothing.
"""

import logging
import os
import socket
import threading
from collections.abc import Callable

from redis.client import Pipeline
from rq import Queue, SimpleWorker, worker_registration
from rq.exceptions import DequeueTimeout
from rq.executions import Execution
from rq.job import Job as RqJob
from rq.serializers import JSONSerializer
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
from kerneljudge_worker.jobs.api_client import Slot

_log = logging.getLogger(__name__)

HEARTBEAT_INTERVAL_S = 2
_TTL_S = 8
"""How long RQ shows the worker and its jobs after its last heartbeat."""


class RqWorker(SimpleWorker):
    """An RQ worker with several slots. Its methods raise `RedisError` if Redis is down."""

    connection_timeout = 2

    def __init__(self, redis_url: str, report: Callable[[], WorkerReport]) -> None:
        redis, first = connect(redis_url, self.connection_timeout), report()
        super().__init__([], first.name, connection=redis, serializer=JSONSerializer, prepare_for_work=False)
        self.hostname, self.pid = socket.gethostname(), os.getpid()
        self._report, self._last_report = report, first
        self._held: dict[str, tuple[RqJob, Execution | None]] = {}
        """By RQ's id, each job that is running, and its execution if Redis has been told of it."""
        self._lock = threading.Lock()  # Or a heartbeat could bring back a job that has just ended.
        self._has_left = False

    def dequeue(self, slot: Slot, wait_s: float) -> tuple[str, int] | None:
        """Return the evaluation's id and the attempt of the slot's next job, or None if none comes in time."""
        wanted = zip(
            queue_names(slot.hardware, slot.backends),
            (slot.takes_suspects, True, slot.takes_rescores),
            strict=True,
        )
        keys = [Queue.redis_queue_namespace_prefix + name for name, is_wanted in wanted if is_wanted]
        try:
            _, found = Queue.lpop(keys, wait_s, self.connection)  # type: ignore[arg-type]
        except DequeueTimeout:
            return None
        if (parsed := parse_rq_job_id(found.decode(errors="replace"))) is None:
            _log.warning("Dropped an RQ job that the API cannot have queued.")
        return parsed

    def give_back(self, evaluation_id: str, attempt: int) -> None:
        """Delete a job that was dequeued but not started. If it should still run, the API queues it again."""
        self.connection.delete(RqJob.key_for(rq_job_id(evaluation_id, attempt)))

    def add_job(self, job: Job, *, tell_redis: bool) -> None:
        names = queue_names(self._last_report.hardware, tuple(self._last_report.backends))
        origin = (
            names.suspects
            if job.is_suspect
            else names.rescores
            if job.priority is Priority.RESCORE
            else names.main
        )
        rq_job = new_rq_job(self.connection, rq_job_id(job.id, job.attempt), origin)
        with self._lock, self.connection.pipeline() as pipeline:
            self._held[rq_job.id] = rq_job, None
            if tell_redis:
                self._show_job(rq_job, None, pipeline)
                self.set_state(WorkerStatus.BUSY, pipeline)
                pipeline.execute()

    def remove_job(self, job: Job, *, has_verdict: bool, tell_redis: bool) -> None:
        with self._lock, self.connection.pipeline() as pipeline:
            rq_job, execution = self._held.pop(rq_job_id(job.id, job.attempt))
            if tell_redis:
                self.cleanup_execution(rq_job, pipeline, execution)
                pipeline.delete(rq_job.key)
                (self.increment_successful_job_count if has_verdict else self.increment_failed_job_count)(
                    pipeline
                )
                self.set_state(self._status(), pipeline)
                pipeline.execute()

    def send_heartbeat(self) -> None:
        """Keep the worker and its jobs from expiring. Whatever Redis has lost of them is written again."""
        report = self._report()
        with self._lock, self.connection.pipeline() as pipeline:
            if self._has_left:
                return
            self._last_report, names = report, queue_names(report.hardware, tuple(report.backends))
            if self.queue_names() != list(names) or not self.connection.hexists(self.key, "birth"):
                self.register_death()
                self.queues = [open_queue(self.connection, name) for name in names]
                self.register_birth()
            worker_registration.register(self, pipeline)
            for rq_job, execution in self._held.values():
                self._show_job(rq_job, execution, pipeline)
            self.set_state(self._status(), pipeline)
            self.heartbeat(_TTL_S, pipeline)
            pipeline.execute()

    def leave(self) -> None:
        with self._lock, self.connection:
            self._has_left = True
            self.register_death()

    def _show_job(self, job: RqJob, earlier: Execution | None, pipeline: Pipeline) -> None:
        """Write the job as started, with a new execution in place of any earlier one."""
        if job.started_at is None:
            job.prepare_for_execution(self.name, pipeline)
        job.save(pipeline)
        pipeline.expire(job.key, _TTL_S)
        self.cleanup_execution(job, pipeline, earlier)
        self._held[job.id] = job, Execution.create(job, _TTL_S, pipeline, self.name)

    def _status(self) -> WorkerStatus:
        if self._held:
            return WorkerStatus.BUSY
        return WorkerStatus.IDLE if self._last_report.state is WorkerState.READY else WorkerStatus.SUSPENDED
