"""The Python client."""

from typing import Self
from urllib.parse import quote

from kerneljudge.boards import Leaderboard
from kerneljudge.jobs import Health
from kerneljudge.problems import ProblemDetail, ProblemList, ProblemSummary
from kerneljudge.settings import Settings
from kerneljudge.submissions import Submission, SubmissionRequest
from kerneljudge.transport import Transport

_POLL_S = 60


class Client:
    """`url` and `token` default to `KERNELJUDGE_URL` and `KERNELJUDGE_TOKEN`."""

    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        settings = Settings()
        if token is None and settings.token is not None:
            token = settings.token.get_secret_value()
        self._transport = Transport(url or settings.url, token)

    def evaluate(self, request: SubmissionRequest) -> Submission:
        """Submit, and return once the submission is done or cancelled."""
        submission = self.submit(request, wait_s=_POLL_S)
        while not submission.status.is_final:
            submission = self.get(submission.id, wait_s=_POLL_S)
        return submission

    def submit(
        self, request: SubmissionRequest, *, wait_s: float = 0, idempotency_key: str | None = None
    ) -> Submission:
        response = self._transport.call(
            "POST",
            "/v1/submissions",
            wait_s=wait_s,
            json=request.model_dump(mode="json", exclude_unset=True),
            headers={"Idempotency-Key": idempotency_key} if idempotency_key else {},
        )
        return Submission.model_validate_json(response.content)

    def get(self, submission_id: str, *, wait_s: float = 0) -> Submission:
        response = self._transport.call("GET", _path("submissions", submission_id), wait_s=wait_s)
        return Submission.model_validate_json(response.content)

    def cancel(self, submission_id: str) -> Submission:
        response = self._transport.call("DELETE", _path("submissions", submission_id))
        return Submission.model_validate_json(response.content)

    def problems(self) -> list[ProblemSummary]:
        return ProblemList.model_validate_json(self._transport.call("GET", "/v1/problems").content).items

    def problem(self, name: str) -> ProblemDetail:
        return ProblemDetail.model_validate_json(self._transport.call("GET", _path("problems", name)).content)

    def leaderboard(self, problem: str, hardware: str | None = None) -> Leaderboard:
        params = {"hardware": hardware} if hardware else {}
        response = self._transport.call("GET", _path("leaderboards", problem), params=params)
        return Leaderboard.model_validate_json(response.content)

    def health(self) -> Health:
        return Health.model_validate_json(self._transport.call("GET", "/healthz").content)

    def close(self) -> None:
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _path(collection: str, name: str) -> str:
    return f"/v1/{collection}/{quote(name, safe='')}"
