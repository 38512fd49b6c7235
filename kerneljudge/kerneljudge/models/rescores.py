"""Re-scores: judging stored submissions again, and the report of what changed."""

from datetime import datetime
from enum import StrEnum
from typing import Self

from pydantic import ConfigDict, model_validator

from kerneljudge.models.base import Model
from kerneljudge.models.results import Verdict
from kerneljudge.models.selection import Selection
from kerneljudge.models.submissions import Label, PublicReason


class RescoreRequest(Selection):
    """A request to judge stored submissions again.

    It covers the submissions that match its filters and are done when it starts.
    """

    everything: bool = False
    """Whether to re-score all submissions. It must be set if no filter is given."""
    on_hardware: Label | None = None
    """The hardware to judge on. By default, each submission runs on the hardware that judged it last."""
    review: bool = False
    """Whether to hold the new results back until a maintainer publishes them."""
    dry_run: bool = False
    """Whether to only count the submissions and estimate the time, without judging any."""
    reason: PublicReason | None = None
    """Why the submissions are judged again. The leaderboards show this once the re-score is published."""

    @model_validator(mode="after")
    def _require_filter_or_everything(self) -> Self:
        if not self.everything and not any(getattr(self, name) for name in Selection.model_fields):
            raise ValueError("give a filter such as 'problem', or set 'everything'")
        return self


class Rollback(Model):
    """The optional body of a request to roll a re-score back."""

    model_config = ConfigDict(extra="forbid")

    reason: PublicReason | None = None
    """Why it is rolled back. The leaderboards show this."""


class RescoreStatus(StrEnum):
    """The state of a re-score. In `review` it waits for a maintainer, and `done` means published."""

    DRY_RUN = "dry_run"
    RUNNING = "running"
    REVIEW = "review"
    """Everything is judged, and the new results wait for a maintainer to publish them."""
    DONE = "done"
    """The new results are published."""
    CANCELLED = "cancelled"
    ROLLED_BACK = "rolled_back"
    """The new results were published, and then the earlier ones were restored."""


class ChangeKind(StrEnum):
    """How a submission's new result differs from its old one."""

    VERDICT = "verdict"
    """The verdict changed."""
    SCORE = "score"
    """The score changed by more than the two measurements' intervals explain, or by a new scoring rule."""
    RANKED = "ranked"
    """The result became eligible for a leaderboard, or stopped being eligible."""
    KEPT = "kept"
    """The new evaluation gave no verdict on the submission, so the old result stands."""
    SAME = "same"
    """Nothing changed beyond the noise of measurement."""


class Outcome(Model):
    """The main figures of one evaluation, for comparing results before and after a re-score."""

    evaluation_id: str
    """The id of the evaluation."""
    verdict: Verdict
    """The evaluation's verdict."""
    score: float | None
    """The score. Null if the evaluation gave none."""
    speedup: float | None
    """The baseline's time divided by the submission's. Null if it was not timed."""
    ranked: bool
    """Whether the result can appear on a leaderboard."""
    problem_version: str | None
    """The version of the problem that the submission was judged on."""
    hardware: str | None
    """The name of the hardware that the submission was judged on."""


class Change(Model):
    """One submission's result before and after a re-score."""

    submission_id: str
    """The id of the submission."""
    problem: str | None
    """The problem's name. Null if the request sent a `reference`."""
    submitter: str
    """The submitter's name."""
    kind: ChangeKind
    """How the two results differ."""
    before: Outcome
    """The result that the submission had before the re-score."""
    after: Outcome
    """The result of the re-score's evaluation."""
    reason: str
    """The new result's message."""


class RankChange(Model):
    """A submitter's rank on one leaderboard before and after a re-score."""

    problem: str
    """The problem's name."""
    hardware: str
    """The name of the board's hardware."""
    submitter: str
    """The submitter's name."""
    before: int | None
    """The rank before the re-score. Null if the submitter was not on the board."""
    after: int | None
    """The rank after the re-score. Null if the submitter is not on the board."""


class VersionChange(Model):
    """An edit of a problem that belongs to a re-score. Cancelling that, or rolling it back, undoes it."""

    problem: str
    """The problem's name."""
    before: str
    """The version that is restored then."""
    after: str
    """The version that the re-score judges against."""


class Rescore(Model):
    """A re-score's progress, with one page of its report."""

    id: str | None
    """The re-score's id. Null for a dry run."""
    status: RescoreStatus
    """The state of the re-score."""
    request: RescoreRequest
    """The request that started the re-score."""
    created_at: datetime
    """When the re-score was started."""
    total: int
    """The number of submissions that were selected."""
    finished: int
    """The number of those that have been judged again."""
    estimated_s: float | None
    """The estimated duration of the whole re-score, in seconds.

    It assumes the workers that were connected at the start, with nothing else to do.
    """
    counts: dict[ChangeKind, int] = {}
    """The number of submissions with each kind of change."""
    changes: list[Change] = []
    """One page of the submissions whose kind of change is not `same`, with changed verdicts first."""
    ranks: list[RankChange] = []
    """One page of the changed ranks. Empty until every submission is judged."""
    ranks_changed: int = 0
    """The number of changed ranks on all pages."""
    boards_kept: list[str] = []
    """The problems that keep showing an earlier version's board, because an entry got no new verdict."""
    versions: list[VersionChange] = []
    """The edits of problems that belong to the re-score."""
    ignored_files: list[str] = []
    """Why each edited file that is broken, or overridden by a push, has not changed its problem."""


class RescoreList(Model):
    """A list of re-scores."""

    items: list[Rescore]
    """The re-scores, the newest first, without their `changes` and `ranks`."""
