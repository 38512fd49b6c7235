"""A worker's calls to the API, which is its only way to the record."""

import logging
import time
from typing import Any

from pydantic import BaseModel

from kerneljudge._client.transport import Transport
from kerneljudge._shared.logs import about
from kerneljudge.errors import RequestRefused, ServiceUnreachable
from kerneljudge.models.evaluations import Priority
from kerneljudge.models.results import Result
from kerneljudge.models.worker_protocol import RELEASE_HEADER, Failure, Health, Heartbeat, Job, Leases
from kerneljudge.version import RELEASE

_log = logging.getLogger(__name__)

_TIMEOUT_S = 8  # A connection that was cut can stay silent long after the network is whole again.
_BEAT_TIMEOUT_S = 3
_DELIVERY_S = 120
_UNREADABLE = (400, 413, 422)


class JobClient:
    def __init__(self, url: str, token: str, name: str | None = None) -> None:
        self._transport = Transport(url, token)
        self._own = {"worker": name} if name else {}

    def greet(self) -> Health:
        """Raises `RequestRefused` if the key is wrong."""
        return Health.model_validate_json(self._call("GET", "greeting"))

    def claim_next(self, hardware: str, lowest: Priority, wait_s: float = 0) -> Job | None:
        wanted = {**self._own, "hardware": hardware, "lowest": lowest.value}
        body = self._call("POST", "next", params=wanted, wait_s=wait_s)
        return Job.model_validate_json(body) if body else None

    def beat(self, heartbeat: Heartbeat) -> Leases:
        return Leases.model_validate_json(self._post("heartbeat", heartbeat, timeout=_BEAT_TIMEOUT_S))

    def deliver(self, job: Job, outcome: Result | Failure) -> None:
        """Outlasts a restart of the API. If it stays away, the lease ends and the job runs again."""
        deadline = time.monotonic() + _DELIVERY_S
        route = f"{job.id}/{'result' if isinstance(outcome, Result) else 'failure'}"
        while True:
            try:
                self._post(route, outcome, params={**self._own, "attempt": job.attempt})
                return None
            except (ServiceUnreachable, RequestRefused) as error:
                status = error.status if isinstance(error, RequestRefused) else 503
                if status < 500 or time.monotonic() > deadline:
                    _log.warning("The answer was not taken: %s", error, extra=about_job(job))
                    break
                time.sleep(1)
        if status in _UNREADABLE and isinstance(outcome, Result):
            return self.deliver(job, Failure(attempt=job.attempt, reason="the API could not read its result"))
        return None

    def close(self) -> None:
        self._transport.close()

    def _post(self, route: str, body: BaseModel, **options: Any) -> bytes:
        return self._call("POST", route, json=body.model_dump(mode="json"), **options)

    def _call(self, method: str, route: str, **options: Any) -> bytes:
        options = {"timeout": _TIMEOUT_S, "headers": {RELEASE_HEADER: RELEASE}, **options}
        return self._transport.call(method, f"/v1/jobs/{route}", **options).content


def about_job(job: Job, **fields: object) -> dict[str, object]:
    """For a record's `extra`."""
    evaluation_id = None if job.id == job.submission_id else job.id
    return about(submission_id=job.submission_id, evaluation_id=evaluation_id, attempt=job.attempt, **fields)
