"""Choosing stored submissions, to list, export or re-score them."""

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


_Time = Annotated[datetime, AfterValidator(_in_utc)]


class Selection(Model):
    """All that is given must hold. What concerns a result means the one that the submission shows now."""

    model_config = ConfigDict(extra="forbid")

    problem: Label | None = None
    version: Label | None = None
    """The version of the problem that it was judged on."""
    hardware: Label | None = None
    """Words of the name of the hardware that it was judged on."""
    submitter: Label | None = None
    verdict: Verdict | None = None
    status: Status | None = None
    tag: Label | None = None
    batch: Label | None = None
    """The id of the batch that it came in."""
    since: _Time | None = None
    """Submitted at or after this date or time, in UTC unless it has a zone."""
    until: _Time | None = None
    """Submitted before it."""
    stale: bool = False
    """Only those judged by another version of the evaluator than the service's."""
    outdated: bool = False
    """Only those judged on another version of their problem than its current one."""
