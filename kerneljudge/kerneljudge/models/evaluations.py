"""Evaluations (each one judging of a submission), maintainers' rulings, and the state of the queue."""

from datetime import datetime
from enum import IntEnum, StrEnum
from typing import Annotated, Literal

from pydantic import AfterValidator, ConfigDict, Field

from kerneljudge.models.base import Model
from kerneljudge.models.results import Result
from kerneljudge.models.submissions import Label, PublicReason, Status, check_label


class Purpose(StrEnum):
    """Why an evaluation was run."""

    FIRST = "first"
    """The evaluation that every new submission gets."""
    CONFIRMATION = "confirmation"
    """A second measurement of a submission that would lead its leaderboard."""
    RESCORE = "rescore"
    """Part of a re-score that a maintainer started."""
    REPLAY = "replay"
    """A repeat of an earlier evaluation with the same seed. It changes no result."""


class Priority(IntEnum):
    """The order within one team's queued evaluations: the lowest value first, and then the oldest."""

    CONFIRMATION = 0
    LIVE = 1
    BATCH = 2
    RESCORE = 3


def rescoring_slots(slots: int) -> int:
    """Returns how many of a worker's slots may run re-scores at once.

    If all of them could, new submissions would have to wait for the re-scores in progress.
    """
    return max(1, slots // 4)


class Evaluation(Model):
    """One judging of a submission. Confirmations, re-scores and replays each add one to the first."""

    id: str
    """The evaluation's id. A submission's first evaluation has the submission's id."""
    submission_id: str
    """The id of the submission that is judged."""
    purpose: Purpose
    """Why the evaluation was run."""
    status: Status
    """Whether the evaluation is queued, running, done or cancelled."""
    rescore_id: str | None
    """The id of the re-score that the evaluation belongs to, if any."""
    is_current: bool
    """Whether this evaluation's result is the one that the submission shows."""
    created_at: datetime
    """When the evaluation was queued."""
    finished_at: datetime | None
    """When the evaluation ended. Null until then."""
    result: Result | None
    """The verdict and measurements. Null until the status is `done`."""


class Reason(Model):
    """The body of a request to disqualify or reinstate a submission."""

    model_config = ConfigDict(extra="forbid")

    reason: PublicReason
    """The maintainer's reason. Anyone who can see the submission or its leaderboard can read it."""
    only_this: bool = False
    """Whether to leave out the problem's other submissions that have the same code."""


class Ruling(Model):
    """A maintainer's decision to disqualify or reinstate a submission."""

    action: Literal["disqualified", "reinstated"]
    """What the maintainer did."""
    reason: str
    """The reason that the maintainer gave."""
    at: datetime
    """When the decision was made."""


class SubmissionHistory(Model):
    """All evaluations of a submission, and all maintainers' rulings on it."""

    evaluations: list[Evaluation]
    """The evaluations, the oldest first."""
    rulings: list[Ruling]
    """The rulings, the oldest first."""


class QueueItem(Model):
    """An evaluation that is queued or running."""

    submission_id: str
    """The id of the submission that is judged."""
    problem: str | None
    """The problem's name. Null if the request sent a `reference`."""
    submitter: str
    """The submitter's name."""
    purpose: Purpose
    """Why the evaluation is run."""
    queued_at: datetime
    """When the evaluation was queued."""
    hardware: str | None = None
    """The hardware that it runs on or, while it is queued, that it asks for. Null if any will do."""
    waits_for: str | None = None
    """What it is waiting for, as text. Null if it is running."""
    worker: str | None = None
    """The name of the worker that is running it."""
    started_at: datetime | None = None
    """When that worker took it."""


class WorkerGroup(Model):
    """The connected workers that have the same hardware."""

    hardware: str
    """The GPU's name, or `cpu`."""
    workers: int
    """The number of workers."""
    slots: int
    """The number of evaluations that these workers can run at once."""


class WorkerState(StrEnum):
    """The state of a worker. It takes new jobs only while it is `ready`."""

    READY = "ready"
    UNFIT = "unfit"
    """Unhealthy: the worker has failed a health check."""
    DRAINING = "draining"
    """Shutting down, and finishing the jobs that it has."""
    STOPPED = "stopped"


BackendNames = Annotated[list[Annotated[str, Field(pattern=r"^[a-z0-9_]{1,32}$")]], Field(max_length=64)]


class WorkerReport(Model):
    """A worker's description of itself, as of its last heartbeat."""

    name: Label
    """The worker's name."""
    hardware: Label
    """The GPU's name, or `cpu`."""
    slots: int = Field(ge=1, le=1024)
    """The number of evaluations that the worker can run at once."""
    backends: BackendNames = []
    """The names of the back ends that the worker has, such as `triton` and `tilelang`."""
    state: WorkerState = WorkerState.READY
    """The worker's state. It takes new jobs only while it is `ready`."""
    detail: Annotated[str, Field(max_length=1000), AfterValidator(check_label)] = ""
    """Why the worker is unhealthy, if its state is `unfit`."""
    gpu_utilisation: float | None = Field(default=None, ge=0, le=1)
    """How busy the GPU is, from 0 to 1. Null if unknown."""
    gpu_memory_bytes: int | None = Field(default=None, ge=0, le=1 << 50)
    """The GPU memory in use, in bytes. Null if unknown."""


class LostWorker(Model):
    """A worker whose heartbeats ended although it had not said that it was stopping."""

    name: str
    """The worker's name."""
    hardware: str
    """The GPU's name, or `cpu`."""
    seen_at: datetime
    """When its last heartbeat arrived."""


class QueueState(Model):
    """A snapshot of the queue and the workers."""

    waiting: dict[str, int]
    """The number of queued evaluations at each priority, the most urgent priority first."""
    running: list[QueueItem]
    """The evaluations that are running, up to 100."""
    next: list[QueueItem]
    """The first 100 evaluations in the queue."""
    held: list[QueueItem] = []
    """Up to 100 queued evaluations that no slot would start: they wait for a quota or for another result."""
    workers: list[WorkerGroup]
    """The workers that are taking jobs, grouped by hardware."""
    fleet: list[WorkerReport] = []
    """Every connected worker, whatever its state."""
    lost: list[LostWorker] = []
    """The latest 20 workers that were lost within the last day."""
    teams: dict[str, int] = {}
    """The number of queued evaluations of each team. Callers without a name of their own are the team ""."""
