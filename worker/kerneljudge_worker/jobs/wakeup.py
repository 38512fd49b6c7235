"""Wake-ups from Redis, through RQ, which tell the worker that the API has a job."""

import logging
import os
import re
import secrets
import socket
import threading
import time
from collections.abc import Callable

from redis import Redis
from rq import Queue, SimpleWorker
from rq.exceptions import DequeueTimeout, DeserializationError
from rq.job import Job
from rq.serializers import JSONSerializer

from kerneljudge._shared.redis_queues import open_queue
from kerneljudge.models.evaluations import Priority

_log = logging.getLogger(__name__)

_POLL_S = 1
_ASK_ANYWAY_S = 5  # The API may be cut off from Redis, and so unable to send a wake-up.


def new_worker_name() -> str:
    return f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(4)}"


class WakeupListener(SimpleWorker):
    """An RQ worker that only listens for wake-ups, and passes the submission's id in each to `handle`.

    The order of jobs, retries and time limits are the API's and ours. RQ would call whatever function or
    callback a job names. This never does, so that writing to Redis gives nobody a way to run code here.
    """

    connection_timeout = 3 * _POLL_S

    def __init__(
        self, redis: Redis, hardware: str, handle: Callable[[str], None], lowest: Priority = Priority.RESCORE
    ) -> None:
        priorities = [priority for priority in Priority if priority <= lowest]
        super().__init__(
            [open_queue(redis, name, priority) for priority in priorities for name in (hardware, None)],
            name=new_worker_name(),
            connection=redis,
            serializer=JSONSerializer,
            log_job_description=False,
        )
        self._handle = handle

    def run(self, stopping: threading.Event, ask_anyway: Callable[[], None] = lambda: None) -> None:
        """Handle wake-ups until `stopping` is set. Raises `RedisError` if Redis goes away.

        `ask_anyway` is called at the start, and whenever a few seconds pass without a wake-up.
        """
        last_asked_at = -float("inf")
        while not stopping.is_set():
            if time.monotonic() - last_asked_at > _ASK_ANYWAY_S:
                ask_anyway()
                last_asked_at = time.monotonic()
            elif taken := self._take():
                self.execute_job(*taken)
                last_asked_at = time.monotonic()

    def execute_job(self, job: Job, queue: Queue) -> None:
        try:
            arguments = list(job.args)
        except DeserializationError:
            arguments = []
        self.connection.delete(job.key)
        match arguments:
            case [str(submission_id)] if re.fullmatch(r"\w{1,64}", submission_id):
                self._handle(submission_id)
            case _:
                _log.warning("Dropped a job from %s that was not a submission's id.", queue.name)

    def _take(self) -> tuple[Job, Queue] | None:
        try:
            return Queue.dequeue_any(self.queues, _POLL_S, self.connection, serializer=JSONSerializer)
        except DequeueTimeout:
            return None
