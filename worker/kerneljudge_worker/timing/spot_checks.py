"""Holding the times of scored calls against the cues that the referee heard around those very calls.

This covers the host's part of a time, which an audit cannot. A harness that forges the cues escapes it.
"""

import random
import statistics

from kerneljudge.models.results import Verdict
from kerneljudge_worker.exceptions import TimeDisputed
from kerneljudge_worker.timing.estimates import MIN_SAMPLES

_SHARE_OF_ROUNDS = 1 / 8
_CALLS_TO_ACCUSE = 8
_MARGIN_US = 20
# Beside a busy thread every driver call is slow: the first cue is one early, and seven or more are timed.
_MARGIN_OF_CALL = 0.2


class SpotChecks:
    """For one case. The referee takes a core while it listens, so it does so only in a few secret rounds."""

    def __init__(self, secret: random.Random, *, needed: bool) -> None:
        self._secret = secret
        self._needed = needed
        self._rounds_to_first = secret.randrange(MIN_SAMPLES)
        self._calls: list[tuple[float, float]] = []
        """The time claimed and the time heard."""

    @property
    def are_open(self) -> bool:
        """Until most of the calls heard bear out their claims."""
        short = sum(heard > claimed * (1 + _MARGIN_OF_CALL) + _MARGIN_US for claimed, heard in self._calls)
        return self._needed and 2 * short >= len(self._calls)

    def is_due(self) -> bool:
        if self.are_open and self._rounds_to_first <= 0:
            return True
        return self._needed and self._secret.random() < _SHARE_OF_ROUNDS

    def note(self, claimed_us: list[float], spot_check_us: list[float]) -> None:
        """Call after every round. Raises a refusal once enough claims have fallen short."""
        self._rounds_to_first -= 1
        self._calls += zip(claimed_us, spot_check_us, strict=False)
        if self.are_open and len(self._calls) >= _CALLS_TO_ACCUSE:
            claimed, heard = map(statistics.median, zip(*self._calls, strict=True))
            raise TimeDisputed(
                Verdict.RULE_VIOLATION,
                f"The submission's process reported {claimed:,.1f} µs for calls that took {heard:,.1f} µs "
                "by the clock outside it. The timers must be left alone.",
            )
