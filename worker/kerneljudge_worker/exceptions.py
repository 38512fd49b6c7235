"""The ways in which an evaluation ends early."""

from typing import Self

from kerneljudge.models.results import Verdict

OF_SCARCITY = (Verdict.TIMEOUT, Verdict.RESOURCE_LIMIT)
"""Verdicts that depend on what else the host was doing."""
KILLS_FORGIVEN = 2
"""How often a process is started again after the host has killed it."""


class Refusal(Exception):
    """Carries a verdict from the phase that reached it up to `Judge.evaluate`, which returns it as data."""

    def __init__(self, verdict: Verdict, message: str) -> None:
        super().__init__(message)
        self.verdict = verdict

    def reworded(self, message: str) -> Self:
        return type(self)(self.verdict, message)


class Decoy(Refusal):
    """A call gave the right outputs without a kernel of the submission's own."""


class TimeDisputed(Refusal):
    """A clock outside the submission's process contradicts the time that it claims."""


class Crowded(Exception):
    """The other evaluations on the device may be the cause."""


class Abandoned(Exception):
    """Nobody wants the result any more."""


class Interrupted(Exception):
    """The host killed a process of the evaluation."""


class Unhealthy(Exception):
    """The worker's host is in no state to give a verdict."""

    def __init__(self, trouble: str, *, is_blameless: bool) -> None:
        super().__init__(trouble)
        self.is_blameless = is_blameless
        """Whether the submission cannot have been the cause."""
