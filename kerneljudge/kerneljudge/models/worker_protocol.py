"""What the API and its workers say to each other."""

from typing import Annotated

from pydantic import Field

from kerneljudge.models.base import Model
from kerneljudge.models.evaluations import Priority, WorkerReport
from kerneljudge.models.results import Result, Verdict
from kerneljudge.models.submissions import SubmissionRequest

MAX_ATTEMPTS = 3
RELEASE_HEADER = "KernelJudge-Release"
"""Carries `RELEASE` in each request of a worker, and in each answer that the API gives to one."""

Attempt = Annotated[int, Field(ge=0, le=1_000_000)]


class Job(Model):
    """A worker's lease on one evaluation."""

    id: str
    """A submission's first evaluation has the submission's id."""
    attempt: int
    request: SubmissionRequest
    problem_source: str | None
    """The named problem's file, so that workers need no copy of the catalogue."""
    seed: str
    """The secret from which every input is drawn."""
    lease_s: float
    """The job is given to another worker unless it is renewed this often."""
    queued_s: float = 0
    """The time since it was queued."""
    confirms: Result | None = None
    """The first measurement, if this is a would-be leader's second."""
    submission_id: str | None = None
    priority: Priority = Priority.LIVE
    team: str = ""
    """The submitter's. Cached results and builds are reused only within a team."""


class Judgement(Result):
    """A worker's result, with the code that it judged. That is stored apart, and is as private as source."""

    code_is_source: bool = False
    """Whether the request's source was judged as it is."""
    extracted_code: str | None = None
    """Otherwise, what was taken out of it, if anything."""

    @property
    def result(self) -> Result:
        return Result(**{name: getattr(self, name) for name in Result.model_fields})


class Heartbeat(WorkerReport):
    """It renews the leases of all that the worker holds."""

    jobs: dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9]{1,32}$")], Attempt] = Field({}, max_length=1024)
    """The attempt of each, by its id."""


class Leases(Model):
    """The answer to a heartbeat."""

    lost: list[str]
    """The jobs that are cancelled, or no longer this worker's."""
    lease_s: float


class Renewal(Model):
    attempt: Attempt
    hardware: str
    slot: str = ""


class Failure(Model):
    """A fault of ours, which must not become the submission's verdict."""

    attempt: Attempt
    reason: str = Field(max_length=1000)
    handed_back: bool = False
    """Whether the job had no part in it, as when the worker is stopping. That uses up no attempt."""


class Health(Model):
    status: str
    """`ok`, or `degraded` while Redis is away: submissions are then stored, and queued on its return."""
    version: str
    queue: str
    """`redis` or `direct`."""
    hardware: list[str]
    """What the workers that are connected run on."""


def release_mismatch(*, api: str | None, worker: str | None) -> str:
    """The message for an API and a worker of different releases. None is a release that sends no header."""
    api, worker = (f"release {name[:100]}" if name else "an older release" for name in (api, worker))
    return f"The API runs {api}, but the worker runs {worker}. Install the same release on both."


def gave_up(reason: str, attempts: int = MAX_ATTEMPTS) -> Result:
    """The result once the last attempt has failed."""
    return Result.refusal(Verdict.SYSTEM_ERROR, f"No verdict was reached in {attempts} attempts: {reason}.")
