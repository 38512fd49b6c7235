"""Many submissions sent at once."""

from datetime import datetime
from enum import StrEnum

from kerneljudge.models.base import Model
from kerneljudge.models.results import Result, Verdict
from kerneljudge.models.submissions import Submission

MAX_BATCH_ITEMS = 10_000
MAX_BATCH_BYTES = 256 << 20
JSON_LINES = "application/x-ndjson"


class BatchStatus(StrEnum):
    RUNNING = "running"
    DONE = "done"
    CANCELLED = "cancelled"


class BatchItem(Model):
    """What became of one request: a submission that is done or cancelled, or else an error."""

    position: int
    """Among the requests that were sent, from 0."""
    submission: Submission | None = None
    error: str | None = None
    """Why the request was refused."""

    @property
    def result(self) -> Result | None:
        return self.submission.result if self.submission else None


class BatchSummary(Model):
    """Of the items that are finished."""

    verdicts: dict[Verdict, int]
    rejected: int
    cancelled: int
    mean_score: float | None
    """Of the scores that are not null. Null if the accepted items have none, as in `verify` mode."""
    best_speedup: float | None


class Batch(Model):
    id: str
    status: BatchStatus
    created_at: datetime
    total: int
    finished: int
    """With those that were rejected or cancelled."""
    summary: BatchSummary
    results: list[BatchItem]
    """One page, in the order in which they finished. Rejected items come first."""
    cursor: int
    """Send it as `after` for the results that follow these."""
    has_more: bool
    """Whether some of those are there already."""
