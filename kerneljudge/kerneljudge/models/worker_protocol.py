"""The messages between the API and its workers. They are internal: both sides must run the same release."""

from typing import Annotated

from pydantic import Field

from kerneljudge.models.base import Model
from kerneljudge.models.evaluations import BackendNames, Priority, WorkerReport
from kerneljudge.models.results import Result, Verdict
from kerneljudge.models.submissions import MAX_WAIT_S, Label, SubmissionRequest

MAX_ATTEMPTS = 3
"""How many failed attempts a job gets before its verdict is `system_error`."""
RELEASE_HEADER = "KernelJudge-Release"
"""The header that carries `RELEASE` in each request of a worker, and in each response to one."""

Attempt = Annotated[int, Field(ge=0, le=1_000_000)]
JobId = Annotated[str, Field(pattern=r"^[A-Za-z0-9]{1,32}$")]


class Job(Model):
    """An evaluation that is leased to a worker, with all that is needed to judge it."""

    id: str
    """The evaluation's id. A submission's first evaluation has the same id as the submission."""
    attempt: int
    """How many times it has been leased, including this one. The worker quotes it in each report."""
    request: SubmissionRequest
    problem_version: str | None = None
    problem_source: str | None
    """The text of the named problem's file, so that workers need no copy of the catalogue."""
    seed: str
    """The secret seed from which every input is generated."""
    queued_s: float = 0
    """How long ago it was queued."""
    submission_id: str | None = None
    priority: Priority = Priority.LIVE
    is_suspect: bool = False
    """Whether a worker was lost while it ran this job."""
    may_dequeue_early: bool = False
    """Whether the slot may dequeue its next job before it reports this one, which saves a request.

    It may not while the end of a job can change whose turn it is.
    """
    team: str = ""
    """The submitter's team. Cached builds are reused only within a team."""


class WorkerResult(Result):
    """A worker's result, with the code that it judged.

    The code is stored separately, as privately as source.
    """

    code_is_source: bool = False
    """Whether the request's source was judged unchanged."""
    extracted_code: str | None = None
    """The code that was extracted from the source and judged instead, if any."""
    missing_backends: BackendNames = []
    """The back ends that the submission uses and the worker lacks. Another worker may have them."""

    @property
    def result(self) -> Result:
        """The result alone, without the code."""
        return Result(**{name: getattr(self, name) for name in Result.model_fields})


class Heartbeat(WorkerReport):
    """A worker's periodic report of its state, which also renews the leases of its jobs."""

    jobs: dict[JobId, Attempt] = Field({}, max_length=1024)
    """The attempt number of each job that the worker holds, by job id."""
    sequence: int = Field(default=0, ge=0, le=2**62)
    """A number that rises with each heartbeat of this worker."""
    fingerprint: str | None = Field(default=None, pattern=r"^[A-Za-z0-9]{1,64}$")
    """A hash of all that decides the worker's results, including its hardware.

    None if its results must not be repeated, or if it has no judge yet.
    """


class HeartbeatReply(Model):
    """The response to a heartbeat."""

    lost: list[str]
    """The ids of the jobs that the worker must drop, since they were cancelled or taken back."""
    lease_s: float


class AttemptFailure(Model):
    """A report that an attempt reached no verdict. That is our fault, and must not become a score."""

    reason: str = Field(max_length=1000)
    handed_back: bool = False
    """Whether the job had no part in it, as when the worker is stopping. It then uses up no attempt."""


class SlotRequest(Model):
    """A worker's description of the slot for which it wants a job."""

    worker: Label
    """The worker's name, which tells apart those that share a key."""
    hardware: Label
    lowest: Priority = Priority.RESCORE
    """The lowest priority to accept."""
    backends: BackendNames = []


class StartRequest(SlotRequest):
    """A request to start a job that the worker has dequeued."""

    job_id: JobId
    attempt: Attempt


class NextJobRequest(SlotRequest):
    """A request to start whichever job is next."""

    wait_s: float = Field(default=0, ge=0, le=MAX_WAIT_S)


class OutcomeReport(Model):
    """A worker's report of how its attempt at a job ended."""

    worker: Label
    job_id: JobId
    attempt: Attempt
    outcome: WorkerResult | AttemptFailure = Field(union_mode="left_to_right")
    start: StartRequest | None = None
    """The job that the slot has dequeued to run next, if any."""


class OutcomeReply(Model):
    """The response to an `OutcomeReport`."""

    is_accepted: bool
    """False if the job was cancelled, finished or given to another worker."""
    started: Job | None = None


class Health(Model):
    """The service's health."""

    status: str
    """`ok`, or `degraded` while Redis is down.

    Submissions are then still stored, and workers ask the API for them.
    """
    version: str
    """The version of kerneljudge that the API runs."""
    queue: str
    """How workers get their jobs: `redis`, or `direct` if they ask the API for them."""
    hardware: list[str]
    """The hardware of the workers that are ready to take jobs."""


def release_mismatch(*, api: str | None, worker: str | None) -> str:
    """Returns the message for an API and a worker of different releases.

    None means that it sent no header.
    """
    api, worker = (f"release {name[:100]}" if name else "an older release" for name in (api, worker))
    return f"The API runs {api}, but the worker runs {worker}. Install the same release on both."


def attempts_exhausted_result(reason: str, attempts: int = MAX_ATTEMPTS) -> Result:
    """Returns the result for a job whose last attempt has failed."""
    return Result.refusal(Verdict.SYSTEM_ERROR, f"No verdict was reached in {attempts} attempts: {reason}.")
