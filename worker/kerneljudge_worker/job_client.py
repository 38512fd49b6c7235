"""A worker's calls to the API, which is its only way to the record."""

import logging
import time

from pydantic import BaseModel

from kerneljudge.errors import RequestRefused, ServiceUnreachable
from kerneljudge.evaluations import Priority
from kerneljudge.jobs import Failure, Health, Job, Renewal
from kerneljudge.results import Result
from kerneljudge.transport import Transport

_log = logging.getLogger(__name__)

_GONE = (404, 409)
_POLL_S = 2
_DELIVERY_S = 120


class JobClient:
    def __init__(self, url: str, token: str) -> None:
        self._transport = Transport(url, token)

    def greet(self) -> Health:
        """Raises `RequestRefused` if the token is wrong."""
        return Health.model_validate_json(self._transport.call("GET", "/v1/jobs/greeting").content)

    def claim(self, submission_id: str) -> Job | None:
        """None if it is cancelled, done, or another worker's."""
        try:
            response = self._transport.call("POST", f"/v1/jobs/{submission_id}/claim")
        except RequestRefused as error:
            if error.status in _GONE:
                return None
            raise
        return Job.model_validate_json(response.content)

    def claim_next(self, hardware: str, slot: str, lowest: Priority) -> Job | None:
        """For a service without Redis. None if nothing came within a short wait."""
        response = self._transport.call(
            "POST",
            "/v1/jobs/next",
            wait_s=_POLL_S,
            params={"hardware": hardware, "slot": slot, "lowest": lowest.value},
        )
        return Job.model_validate_json(response.content) if response.content else None

    def renew(self, job: Job, hardware: str, slot: str) -> bool:
        """False once the job is no longer this worker's. While the API is away, the work goes on."""
        try:
            self._post(job, "renewal", Renewal(attempt=job.attempt, hardware=hardware, slot=slot))
        except RequestRefused as error:
            return error.status not in _GONE
        except ServiceUnreachable:
            pass
        return True

    def deliver(self, job: Job, outcome: Result | Failure) -> None:
        """Outlasts a restart of the API. If it stays away, the lease ends and the job runs again."""
        deadline = time.monotonic() + _DELIVERY_S
        while True:
            try:
                return self._post(job, "result" if isinstance(outcome, Result) else "failure", outcome)
            except (ServiceUnreachable, RequestRefused) as error:
                if (isinstance(error, RequestRefused) and error.status < 500) or time.monotonic() > deadline:
                    return _log.warning("%s: the answer was not taken: %s", job.id, error)
                time.sleep(1)

    def _post(self, job: Job, route: str, body: BaseModel) -> None:
        self._transport.call("POST", f"/v1/jobs/{job.id}/{route}", json=body.model_dump(mode="json"))
