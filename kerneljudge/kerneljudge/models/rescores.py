"""Judging stored submissions again."""

from datetime import datetime
from enum import StrEnum
from typing import Self

from pydantic import model_validator

from kerneljudge.models.base import Model
from kerneljudge.models.results import Verdict
from kerneljudge.models.selection import Selection
from kerneljudge.models.submissions import Label


class RescoreRequest(Selection):
    """It takes the selected submissions that are done at its start."""

    everything: bool = False
    """Needed if there is no filter."""
    on_hardware: Label | None = None
    """Where to judge them. By default each on the hardware that judged it last."""
    review: bool = False
    """Hold the results back until a maintainer publishes them."""
    dry_run: bool = False
    """Only count, and estimate the time."""

    @model_validator(mode="after")
    def _selects_on_purpose(self) -> Self:
        if not self.everything and not any(getattr(self, name) for name in Selection.model_fields):
            raise ValueError("give a filter such as 'problem', or set 'everything'")
        return self


class RescoreStatus(StrEnum):
    DRY_RUN = "dry_run"
    RUNNING = "running"
    REVIEW = "review"
    DONE = "done"
    """It is published."""
    CANCELLED = "cancelled"
    ROLLED_BACK = "rolled_back"


class ChangeKind(StrEnum):
    VERDICT = "verdict"
    SCORE = "score"
    """By more than the intervals of the two measurements explain, or by a new scoring rule."""
    RANKED = "ranked"
    """It became fit for a board, or ceased to be."""
    KEPT = "kept"
    """There was no new verdict on the submission, so its old result stands."""
    SAME = "same"


class Outcome(Model):
    evaluation_id: str
    verdict: Verdict
    score: float | None
    speedup: float | None
    ranked: bool
    problem_version: str | None
    hardware: str | None


class Change(Model):
    submission_id: str
    problem: str | None
    submitter: str
    kind: ChangeKind
    before: Outcome
    after: Outcome
    reason: str
    """The new result's message."""


class RankChange(Model):
    """A submitter's place on a board. Null means not on it."""

    problem: str
    hardware: str
    submitter: str
    before: int | None
    after: int | None


class Rescore(Model):
    id: str | None
    """Null for a dry run."""
    status: RescoreStatus
    request: RescoreRequest
    created_at: datetime
    total: int
    finished: int
    estimated_s: float | None
    """For all of it, on the workers that were connected at its start, with nothing else to do."""
    counts: dict[ChangeKind, int] = {}
    changes: list[Change] = []
    """One page of the submissions whose kind is not `same`, with changed verdicts first."""
    ranks: list[RankChange] = []
    """One page, once all is judged."""
    ranks_changed: int = 0
    boards_kept: list[str] = []
    """Problems that go on showing the board of an earlier version, since an entry got no new verdict."""


class RescoreList(Model):
    items: list[Rescore]
    """The newest first, without `changes` and `ranks`."""
