"""Where a worker's jobs come from: the RQ queues in Redis or, without Redis, the API itself."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from typing import Protocol

from redis import RedisError

from kerneljudge.models.evaluations import WorkerReport
from kerneljudge.models.results import Result
from kerneljudge.models.worker_protocol import AttemptFailure, Job
from kerneljudge_worker.jobs.api_client import ApiClient, Slot
from kerneljudge_worker.jobs.rq_worker import HEARTBEAT_INTERVAL_S, RqWorker
from kerneljudge_worker.periodic import run_periodically

_log = logging.getLogger(__name__)

_LONG_POLL_S = 2
_DEQUEUE_WAIT_S, _BRIEF_DEQUEUE_WAIT_S = 0.5, 0.05
_ASK_ANYWAY_S = 5


class JobSource(Protocol):
    """What the job loop needs of a queue. Several slots may use it at once."""

    def connected(self) -> contextlib.AbstractContextManager[None]:
        """Return the context within which it is used."""

    def take(self, slot: Slot, is_wanted: Callable[[], bool], *, may_wait: bool) -> Job | None:
        """Start the slot's next job, if there is one. After a wait, it asks `is_wanted` first."""

    def finish(self, job: Job, outcome: Result | AttemptFailure | None, slot: Slot | None) -> Job | None:
        """Deliver the job's outcome, if any. Return the slot's next job, if that has started one."""


class DirectSource:
    """Jobs for which the worker asks the API."""

    def __init__(self, client: ApiClient) -> None:
        self._client = client

    def connected(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def take(self, slot: Slot, is_wanted: Callable[[], bool], *, may_wait: bool) -> Job | None:
        return self._client.start_next(slot, _LONG_POLL_S if may_wait else 0)

    def finish(self, job: Job, outcome: Result | AttemptFailure | None, slot: Slot | None) -> Job | None:
        return None if outcome is None else self._client.deliver(job, outcome)


class RqSource:
    """Jobs that the worker dequeues as an RQ worker. While Redis is down, it asks the API instead."""

    def __init__(self, client: ApiClient, redis_url: str, report: Callable[[], WorkerReport]) -> None:
        self._client, self._direct = client, DirectSource(client)
        self._worker = RqWorker(redis_url, report)
        self._is_redis_up = True
        self._ask_api_at = time.monotonic() + _ASK_ANYWAY_S

    @contextlib.contextmanager
    def connected(self) -> Iterator[None]:
        self._send_heartbeat()
        try:
            with run_periodically(self._send_heartbeat, HEARTBEAT_INTERVAL_S):
                yield
        finally:
            with contextlib.suppress(RedisError):
                self._worker.leave()

    def take(self, slot: Slot, is_wanted: Callable[[], bool], *, may_wait: bool) -> Job | None:
        job = None
        if self._is_redis_up:
            with self._noticing_outage():
                job = self._dequeue(slot, is_wanted, _DEQUEUE_WAIT_S if may_wait else _BRIEF_DEQUEUE_WAIT_S)
        # An empty queue proves nothing if it is the API that cannot reach Redis.
        if job is None and is_wanted() and (not self._is_redis_up or time.monotonic() >= self._ask_api_at):
            job = self._direct.take(slot, is_wanted, may_wait=may_wait and not self._is_redis_up)
            self._ask_api_at = time.monotonic() + (0 if job else _ASK_ANYWAY_S)
        if job is not None:
            with self._noticing_outage():
                self._worker.add_job(job, tell_redis=self._is_redis_up)
        return job

    def finish(self, job: Job, outcome: Result | AttemptFailure | None, slot: Slot | None) -> Job | None:
        has_verdict, dequeued = isinstance(outcome, Result), None
        if not (slot and outcome and job.may_dequeue_early and self._is_redis_up):
            self._direct.finish(job, outcome, slot)
            with self._noticing_outage():
                self._worker.remove_job(job, has_verdict=has_verdict, tell_redis=self._is_redis_up)
            return None
        with self._noticing_outage():
            dequeued = self._worker.replace_job(job, slot, has_verdict=has_verdict)
        following = self._client.deliver(job, outcome, dequeued and (*dequeued, slot))
        if following:
            self._ask_api_at = time.monotonic() + _ASK_ANYWAY_S
        elif dequeued:
            with self._noticing_outage():
                self._worker.give_back(*dequeued)
        return following

    def _dequeue(self, slot: Slot, is_wanted: Callable[[], bool], wait_s: float) -> Job | None:
        if (dequeued := self._worker.dequeue(slot, wait_s)) is None:
            return None
        if is_wanted() and (job := self._client.start(*dequeued, slot)):
            self._ask_api_at = time.monotonic() + _ASK_ANYWAY_S
            return job
        self._worker.give_back(*dequeued)
        return None

    def _send_heartbeat(self) -> None:
        with self._noticing_outage():
            self._worker.send_heartbeat()
            if not self._is_redis_up:
                _log.info("Redis answers again.")
            self._is_redis_up = True

    @contextlib.contextmanager
    def _noticing_outage(self) -> Iterator[None]:
        try:
            yield
        except RedisError as error:
            if self._is_redis_up:
                _log.warning("Redis is not available, so this worker asks the API: %s", error)
            self._is_redis_up = False
