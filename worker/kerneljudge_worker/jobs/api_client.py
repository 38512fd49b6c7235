"""The worker's HTTP client. The API is its only way to the database."""

import logging
import math
import threading
from typing import Any, NamedTuple

from pydantic import BaseModel

from kerneljudge._client.retry import Backoff, send_with_retries
from kerneljudge._client.transport import Transport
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
    release_mismatch,
)
from kerneljudge.version import RELEASE

_log = logging.getLogger(__name__)

RELEASE_MISMATCH_STATUS = 412

_TIMEOUT_S = 8  # A connection that was cut can stay silent long after the network has recovered.
_HEARTBEAT_TIMEOUT_S = 3
_DELIVERY_RETRY_S = 120
_CONFLICT_STATUS = 409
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
        self._transport = Transport(url, token)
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
        params = self._describe(slot) | {"attempt": attempt}
        try:
            return Job.model_validate_json(self._call("POST", f"{job_id}/start", params=params))
        except RequestRefused as error:
            if error.status == _CONFLICT_STATUS:
                return None
            raise

    def start_next(self, slot: Slot, wait_s: float = 0) -> Job | None:
        """Start the next job that suits the slot, waiting up to `wait_s` for one."""
        body = self._call("POST", "next", params=self._describe(slot), wait_s=wait_s)
        return Job.model_validate_json(body) if body else None

    def send_heartbeat(self, heartbeat: Heartbeat) -> HeartbeatReply:
        return HeartbeatReply.model_validate_json(
            self._post("heartbeat", heartbeat, timeout=_HEARTBEAT_TIMEOUT_S)
        )

    def deliver(self, job: Job, outcome: Result | AttemptFailure) -> None:
        """Send a job's outcome, retrying for long enough to outlast a restart of the API.

        If the API stays down, the lease expires and the job runs again.
        """
        route = f"{job.id}/{'result' if isinstance(outcome, Result) else 'failure'}"
        params = {"worker": self._worker_name, "attempt": job.attempt}
        backoff = Backoff(lambda error: _DELIVERY_RETRY_S if _is_outage(error) else None, max_pause_s=1)
        try:
            send_with_retries(lambda: self._post(route, outcome, params=params), backoff)
        except (ServiceUnreachable, RequestRefused) as error:
            _log.warning("The API did not accept the job's outcome: %s", error, extra=job_log_fields(job))
            is_unreadable = isinstance(error, RequestRefused) and error.status in _UNREADABLE_STATUSES
            if is_unreadable and isinstance(outcome, Result):
                self.deliver(
                    job, AttemptFailure(attempt=job.attempt, reason="the API could not read its result")
                )

    def close(self) -> None:
        self._transport.close()

    def _describe(self, slot: Slot) -> dict[str, object]:
        lowest = Priority.RESCORE if slot.takes_rescores else Priority.BATCH
        return {
            "worker": self._worker_name,
            "hardware": slot.hardware,
            "lowest": lowest.value,
            "backends": slot.backends,
        }

    def _post(self, route: str, body: BaseModel, **options: Any) -> bytes:
        return self._call("POST", route, json=body.model_dump(mode="json"), **options)

    def _call(self, method: str, route: str, **options: Any) -> bytes:
        if self._mismatch is not None:
            raise RequestRefused(RELEASE_MISMATCH_STATUS, self._mismatch)
        options = {"timeout": _TIMEOUT_S, "headers": {RELEASE_HEADER: RELEASE}, **options}
        try:
            response = self._transport.call(method, f"/v1/jobs/{route}", **options)
        except RequestRefused as error:
            if error.status == RELEASE_MISMATCH_STATUS:
                self._mismatch = str(error)
            raise
        if (release := response.headers.get(RELEASE_HEADER)) != RELEASE:
            self._mismatch = release_mismatch(api=release, worker=RELEASE)
            raise RequestRefused(RELEASE_MISMATCH_STATUS, self._mismatch)
        return response.content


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
