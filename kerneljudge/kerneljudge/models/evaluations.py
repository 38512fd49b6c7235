"""Each time that a submission was judged, what maintainers ruled on it, and what is waiting."""

from datetime import datetime
from enum import IntEnum, StrEnum
from typing import Annotated, Literal

from pydantic import AfterValidator, ConfigDict, Field, StringConstraints

from kerneljudge.models.base import Model
from kerneljudge.models.results import Result
from kerneljudge.models.submissions import Label, Status, check_label


class Purpose(StrEnum):
    FIRST = "first"
    CONFIRMATION = "confirmation"
    RESCORE = "rescore"
    REPLAY = "replay"


class Priority(IntEnum):
    """Of one team's evaluations, a worker takes the oldest of the lowest number."""

    CONFIRMATION = 0
    LIVE = 1
    BATCH = 2
    RESCORE = 3


def rescoring_slots(slots: int) -> int:
    """How many of a worker's may take re-scores. With all, live work would wait for those under way."""
    return max(1, slots // 4)


class Evaluation(Model):
    id: str
    submission_id: str
    purpose: Purpose
    status: Status
    rescore_id: str | None
    is_current: bool
    """Whether this is the result that the submission shows."""
    created_at: datetime
    finished_at: datetime | None
    result: Result | None


class Reason(Model):
    model_config = ConfigDict(extra="forbid")

    reason: Annotated[
        str,
        StringConstraints(strip_whitespace=True, min_length=1, max_length=2000),
        AfterValidator(check_label),
    ]
    """Whoever can see the submission can read it."""


class Ruling(Model):
    action: Literal["disqualified", "reinstated"]
    reason: str
    at: datetime


class SubmissionHistory(Model):
    """The oldest first."""

    evaluations: list[Evaluation]
    rulings: list[Ruling]


class QueueItem(Model):
    submission_id: str
    problem: str | None
    submitter: str
    purpose: Purpose
    queued_at: datetime


class WorkerGroup(Model):
    """The connected workers of one hardware."""

    hardware: str
    workers: int
    slots: int
    """How many evaluations they can have under way at once."""


class WorkerState(StrEnum):
    READY = "ready"
    UNFIT = "unfit"
    DRAINING = "draining"
    STOPPED = "stopped"


class WorkerReport(Model):
    """What a worker says of itself."""

    name: Label
    hardware: Label
    slots: int = Field(ge=1, le=1024)
    state: WorkerState = WorkerState.READY
    """It takes work only while it is `ready`."""
    detail: Annotated[str, Field(max_length=1000), AfterValidator(check_label)] = ""
    """Why it is `unfit`."""
    gpu_utilisation: float | None = Field(default=None, ge=0, le=1)
    gpu_memory_bytes: int | None = Field(default=None, ge=0, le=1 << 50)
    """In use."""


class QueueState(Model):
    waiting: dict[str, int]
    """How many evaluations are queued, for each priority in its order."""
    running: list[QueueItem]
    """At most 100."""
    next: list[QueueItem]
    """The first 100 in the queue."""
    workers: list[WorkerGroup]
    """Those that take work."""
    fleet: list[WorkerReport] = []
    """Each worker that is connected, in whatever state."""
    teams: dict[str, int] = {}
    """How many evaluations each team has queued. Callers without a name of their own are the team ""."""
