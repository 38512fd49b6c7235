"""Batches: many submissions that are sent in one request and followed together."""

from datetime import datetime
from enum import StrEnum

from kerneljudge.models.base import Model
from kerneljudge.models.results import Result, Verdict
from kerneljudge.models.submissions import Submission

MAX_BATCH_ITEMS = 10_000
MAX_BATCH_BYTES = 256 << 20
JSON_LINES = "application/x-ndjson"
"""The media type of a batch that is sent as one JSON object per line."""


class BatchStatus(StrEnum):
    """The state of a batch: `running` until every item has finished or the batch is cancelled."""

    RUNNING = "running"
    DONE = "done"
    CANCELLED = "cancelled"


class BatchItem(Model):
    """The outcome of one request among many: a submission that is done or cancelled, or else an error."""

    position: int
    """The request's index among those that were sent, from 0."""
    submission: Submission | None = None
    """The submission that the request created. Null if the request was rejected."""
    error: str | None = None
    """Why the request was rejected. Null if it was not."""

    @property
    def result(self) -> Result | None:
        """The submission's result, or None if the request was rejected or the submission was cancelled."""
        return self.submission.result if self.submission else None


class BatchSummary(Model):
    """Counts and figures over the finished items of a batch."""

    verdicts: dict[Verdict, int]
    """The number of items with each verdict."""
    rejected: int
    """The number of requests that were invalid, and so created no submission."""
    cancelled: int
    """The number of items that were cancelled."""
    mean_score: float | None
    """The mean of the scores that are not null. Null if accepted items have no score, as in `verify` mode."""
    best_speedup: float | None
    """The highest speed-up of any item. Null if none was timed."""


class Batch(Model):
    """A batch's progress and summary, with one page of its results."""

    id: str
    """The batch's id."""
    status: BatchStatus
    """Whether the batch is running, done or cancelled."""
    created_at: datetime
    """When the batch was sent."""
    total: int
    """The number of items in the batch."""
    finished: int
    """The number of finished items, including those that were rejected or cancelled."""
    summary: BatchSummary
    """Counts and figures over all finished items."""
    results: list[BatchItem]
    """One page of finished items, in the order in which they finished. Rejected items come first."""
    cursor: int
    """The value to send as `after` to get the results that follow this page."""
    has_more: bool
    """Whether more results are already available after this page."""
