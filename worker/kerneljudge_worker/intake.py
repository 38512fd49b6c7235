"""Taking submission ids from Redis, through RQ."""

import contextlib
import logging
import os
import re
import secrets
import socket
import threading
import time
from collections.abc import Callable

from redis import Redis, RedisError
from rq import Queue, SimpleWorker
from rq.exceptions import DequeueTimeout, DeserializationError
from rq.job import Job
from rq.serializers import JSONSerializer

from kerneljudge.evaluations import Priority
from kerneljudge.queues import connect, open_queue
from kerneljudge_worker.repeating import repeating

_log = logging.getLogger(__name__)

_POLL_S = 1
_PRESENCE_S = 6


def new_slot_name() -> str:
    """The API counts workers by what comes before the last dash."""
    return f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(4)}"


class Intake(SimpleWorker):
    """RQ delivers ids and records which hardware is present. Retries and time limits are the API's and ours.

    RQ would call whatever function or callback a job names. This never does, so that writing to Redis gives
    nobody a way to run code here.
    """

    def __init__(
        self, redis: Redis, hardware: str, handle: Callable[[str], None], lowest: Priority = Priority.RESCORE
    ) -> None:
        priorities = [priority for priority in Priority if priority <= lowest]
        super().__init__(
            [open_queue(redis, name, priority) for priority in priorities for name in (hardware, None)],
            name=new_slot_name(),
            connection=redis,
            serializer=JSONSerializer,
            log_job_description=False,
        )
        self._handle = handle

    def run(self, stopping: threading.Event) -> None:
        """Raises `RedisError` if Redis goes away."""
        self._announce()
        with repeating(self._stay_present, _PRESENCE_S / 3):
            while not stopping.is_set():
                if taken := self._take():
                    self.execute_job(*taken)
        self.register_death()  # type: ignore[no-untyped-call]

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

    def _announce(self) -> None:
        if not self.connection.exists(self.key):  # At the start, and after Redis has lost its data.
            self.register_birth()  # type: ignore[no-untyped-call]
        self.heartbeat(_PRESENCE_S)

    def _stay_present(self) -> None:
        with contextlib.suppress(RedisError):  # The loop in `run` finds out too.
            self._announce()


def take_from_redis(
    url: str, hardware: str, handle: Callable[[str], None], stopping: threading.Event, lowest: Priority
) -> None:
    while not stopping.is_set():
        try:
            Intake(connect(url), hardware, handle, lowest).run(stopping)
        except RedisError as error:
            _log.warning("Redis is not available (%s); trying again.", error)
            time.sleep(2)
