"""Pruning: deleting stored submissions that are no longer wanted."""

from typing import Annotated, Self

from pydantic import AfterValidator, ConfigDict, Field, model_validator

from kerneljudge.models.base import Model
from kerneljudge.models.submissions import Label, check_label


class PruneRequest(Model):
    """Which finished submissions to delete. One must match all filters that are given."""

    model_config = ConfigDict(extra="forbid")

    older_than_days: float | None = Field(default=None, ge=0, le=36_500)
    """Only submissions that were sent more than this many days ago."""
    tag: Label | None = None
    """Only submissions that have this tag."""
    team: Annotated[str, Field(max_length=200), AfterValidator(check_label)] | None = None
    """Only submissions of this team. Callers without a name of their own are the team ""."""
    dry_run: bool = False
    """Whether to only count, and delete nothing."""
    cursor: int | None = Field(default=None, ge=0, le=2**62)
    """The previous response's `next`."""

    @model_validator(mode="after")
    def _has_a_filter(self) -> Self:
        if self.older_than_days is None and self.tag is None and self.team is None:
            raise ValueError("say what to delete, by its age, its tag or its team")
        return self


class PruneReport(Model):
    """What a prune has done."""

    deleted: int
    """The number of submissions that were deleted or, in a dry run, would be."""
    kept: int
    """The number of finished submissions that match, but are still needed."""
    next: int | None = None
    """The `cursor` with which to go on, or null if the prune is complete."""

    def followed_by(self, later: "PruneReport") -> "PruneReport":
        """Returns the report of this step and the next together."""
        return PruneReport(deleted=self.deleted + later.deleted, kept=self.kept + later.kept, next=later.next)
