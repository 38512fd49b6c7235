"""The worker's HTTP client. The API is its only way to the database."""

import logging
import math
import threading
from collections.abc import Sequence
from typing import Any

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
_UNREADABLE_STATUSES = (400, 413, 422)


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

    def claim_next(
        self, hardware: str, lowest: Priority, wait_s: float = 0, backends: Sequence[str] = ()
    ) -> Job | None:
        """Lease the next job of priority `lowest` or higher, waiting up to `wait_s` for one."""
        params = {"worker": self._worker_name, "hardware": hardware, "lowest": lowest.value}
        body = self._call("POST", "next", params=params | {"backends": list(backends)}, wait_s=wait_s)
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
