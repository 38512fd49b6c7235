"""The filters that select stored submissions to list, export or re-score."""

from datetime import UTC, datetime
from typing import Annotated

from pydantic import AfterValidator, ConfigDict

from kerneljudge.models.base import Model
from kerneljudge.models.results import Verdict
from kerneljudge.models.submissions import Label, Status


def _in_utc(time: datetime) -> datetime:
    try:
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except OverflowError:
        raise ValueError("is out of range") from None


UtcTime = Annotated[datetime, AfterValidator(_in_utc)]
"""A date or a time, which is in UTC unless it has a time zone."""


class Selection(Model):
    """Filters on stored submissions. A submission must match all that are given.

    Filters on the result look at the submission's current result.
    """

    model_config = ConfigDict(extra="forbid")

    problem: Label | None = None
    """Only submissions to the problem with this name."""
    version: Label | None = None
    """Only submissions that were judged on this version of their problem."""
    hardware: Label | None = None
    """Only submissions that were judged on hardware with these words in its name, such as `H100`."""
    submitter: Label | None = None
    """Only submissions by this submitter."""
    verdict: Verdict | None = None
    """Only submissions with this verdict."""
    status: Status | None = None
    """Only submissions with this status."""
    tag: Label | None = None
    """Only submissions that have this tag."""
    batch: Label | None = None
    """Only submissions that were sent in the batch with this id."""
    since: UtcTime | None = None
    """Only submissions sent at or after this date or time, which is in UTC unless it has a time zone."""
    until: UtcTime | None = None
    """Only submissions sent before this date or time, which is in UTC unless it has a time zone."""
    stale: bool = False
    """Only submissions that were judged by another version of the evaluator than the service runs."""
    outdated: bool = False
    """Only submissions that were judged on another version of their problem than the current one.

    Those that asked for their version, and maintainers' trials, are left out.
    """
