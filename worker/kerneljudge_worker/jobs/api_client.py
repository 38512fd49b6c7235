"""The worker's HTTP client. The API is its only way to the database."""

import logging
import math
import threading
from typing import NamedTuple

from pydantic_core import to_json

from kerneljudge._client.retry import Backoff, send_with_retries
from kerneljudge._shared.logs import log_fields
from kerneljudge.errors import KernelJudgeError, RequestRefused, ServiceUnreachable
from kerneljudge.models.evaluations import Priority
from kerneljudge.models.results import Result
from kerneljudge.models.worker_protocol import (
    RELEASE_HEADER,
    AttemptFailure,
    Health,
    Heartbeat,
    HeartbeatReply,
    Job,
    OutcomeReply,
    release_mismatch,
)
from kerneljudge.version import RELEASE
from kerneljudge_worker.jobs.connections import Connections

_log = logging.getLogger(__name__)

RELEASE_MISMATCH_STATUS = 412

_TIMEOUT_S = 8  # A connection that was cut can stay silent long after the network has recovered.
_HEARTBEAT_TIMEOUT_S = 3
_DELIVERY_RETRY_S = 120
_NOT_ACCEPTED = "The API did not accept the job's outcome: %s"
_UNREADABLE_STATUSES = (400, 413, 422)


class Slot(NamedTuple):
    """A worker's room for one job, and which jobs may take it."""

    hardware: str
    backends: tuple[str, ...] = ()
    takes_rescores: bool = True
    takes_suspects: bool = True


class ApiClient:
    """One worker's calls to the routes under `/v1/jobs`.

    The API must run the same release as the worker. Once either has found that it does not, every call raises
    `RequestRefused` with `RELEASE_MISMATCH_STATUS` and sends nothing. An older API checks no release, and
    would otherwise go on leasing jobs and taking results until the worker had stopped.
    """

    def __init__(self, url: str, token: str, worker_name: str) -> None:
        self._connections = Connections(url, token, {RELEASE_HEADER: RELEASE})
        self._worker_name = worker_name
        self._mismatch: str | None = None
        """The message that names both releases, once they are known to differ."""

    def wait_for_greeting(self, stopping: threading.Event) -> Health | None:
        """Return the API's greeting as soon as it is up, or None if `stopping` is set first.

        Raises `RequestRefused` if the key is wrong, or the API runs another release.
        """

        def greet() -> Health | None:
            return None if stopping.is_set() else Health.model_validate_json(self._call("GET", "greeting"))

        backoff = Backoff(lambda error: math.inf if _is_outage(error) else None, max_pause_s=2)
        return send_with_retries(greet, backoff, stopping.wait)

    def start(self, job_id: str, attempt: int, slot: Slot) -> Job | None:
        """Start a job that was dequeued from Redis. Return None if the API does not give it to this slot."""
        body = self._post("start", self._start_request(job_id, attempt, slot))
        return Job.model_validate_json(body) if body else None

    def start_next(self, slot: Slot, wait_s: float = 0) -> Job | None:
        """Start the next job that suits the slot, waiting up to `wait_s` for one."""
        body = self._post("next", self._describe(slot) | {"wait_s": wait_s}, _TIMEOUT_S + wait_s)
        return Job.model_validate_json(body) if body else None

    def send_heartbeat(self, heartbeat: Heartbeat) -> HeartbeatReply:
        return HeartbeatReply.model_validate_json(self._post("heartbeat", heartbeat, _HEARTBEAT_TIMEOUT_S))

    def deliver(
        self, job: Job, outcome: Result | AttemptFailure, then_start: tuple[str, int, Slot] | None = None
    ) -> Job | None:
        """Send a job's outcome, and with `then_start` also do as `start`.

        It retries for long enough to outlast a restart of the API. If the API stays down, the lease expires
        and the job runs again.
        """
        report = {"worker": self._worker_name, "job_id": job.id, "attempt": job.attempt, "outcome": outcome}
        report["start"] = then_start and self._start_request(*then_start)
        backoff = Backoff(lambda error: _DELIVERY_RETRY_S if _is_outage(error) else None, max_pause_s=1)
        try:
            reply = OutcomeReply.model_validate_json(
                send_with_retries(lambda: self._post("outcome", report), backoff)
            )
        except (ServiceUnreachable, RequestRefused) as error:
            _log.warning(_NOT_ACCEPTED, error, extra=job_log_fields(job))
            is_unreadable = isinstance(error, RequestRefused) and error.status in _UNREADABLE_STATUSES
            if is_unreadable and isinstance(outcome, Result):
                return self.deliver(
                    job, AttemptFailure(reason="the API could not read its result"), then_start
                )
            return None
        if not reply.is_accepted:
            cause = "The job was cancelled, finished or given to another worker."
            _log.warning(_NOT_ACCEPTED, cause, extra=job_log_fields(job))
        return reply.started

    def close(self) -> None:
        self._connections.close()

    def _start_request(self, job_id: str, attempt: int, slot: Slot) -> dict[str, object]:
        return self._describe(slot) | {"job_id": job_id, "attempt": attempt}

    def _describe(self, slot: Slot) -> dict[str, object]:
        lowest = Priority.RESCORE if slot.takes_rescores else Priority.BATCH
        return {
            "worker": self._worker_name,
            "hardware": slot.hardware,
            "lowest": lowest.value,
            "backends": slot.backends,
        }

    def _post(self, route: str, body: object, timeout_s: float = _TIMEOUT_S) -> bytes:
        return self._call("POST", route, to_json(body), timeout_s)

    def _call(self, method: str, route: str, body: bytes = b"", timeout_s: float = _TIMEOUT_S) -> bytes:
        if self._mismatch is None:
            reply = self._connections.request(method, f"/v1/jobs/{route}", body, timeout_s)
            if reply.status == RELEASE_MISMATCH_STATUS:
                self._mismatch = reply.detail
            elif reply.status >= 300:
                raise RequestRefused(reply.status, reply.detail)
            elif (release := reply.headers.get(RELEASE_HEADER.lower())) != RELEASE:
                self._mismatch = release_mismatch(api=release, worker=RELEASE)
            else:
                return reply.body
        raise RequestRefused(RELEASE_MISMATCH_STATUS, self._mismatch)


def job_log_fields(job: Job, **fields: object) -> dict[str, object]:
    """Return the `extra` that ties a log line to a job."""
    evaluation_id = None if job.id == job.submission_id else job.id
    return log_fields(
        submission_id=job.submission_id, evaluation_id=evaluation_id, attempt=job.attempt, **fields
    )


def _is_outage(error: KernelJudgeError) -> bool:
    return isinstance(error, ServiceUnreachable) or (
        isinstance(error, RequestRefused) and error.status >= 500
    )
