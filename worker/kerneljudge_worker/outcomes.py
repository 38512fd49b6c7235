"""The ways in which an evaluation ends early."""

from kerneljudge.results import Verdict


class Refusal(Exception):
    """Carries a verdict from the phase that reached it up to `Judge.evaluate`, which returns it as data."""

    def __init__(self, verdict: Verdict, message: str) -> None:
        super().__init__(message)
        self.verdict = verdict


class Abandoned(Exception):
    """Nobody wants the result any more."""
