"""Spot checks: holding the claimed times of scored calls against the sync flags set around those calls.

This covers the host's part of a time, which an audit cannot. A harness that forges the flags escapes it.
"""

import random
import statistics

from kerneljudge.models.results import Verdict
from kerneljudge_worker.exceptions import TimeDisputed
from kerneljudge_worker.timing.estimates import MIN_SAMPLES

_SHARE_OF_ROUNDS = 1 / 8
_CALLS_TO_DISPUTE = 8
_MARGIN_US = 20
# Beside a busy thread every driver call is slow: the first flag is one call early, and 7 or more are timed.
_MARGIN_OF_CALL = 0.2


class SpotChecks:
    """The spot checks of one case.

    The referee takes a core while it waits for the flags, so it does so only in a few secret rounds.
    """

    def __init__(self, secret: random.Random, *, needed: bool) -> None:
        self._secret = secret
        self._needed = needed
        self._rounds_to_first = secret.randrange(MIN_SAMPLES)
        self._calls: list[tuple[float, float]] = []
        """For each call that was checked, the time claimed and the time that the referee observed."""

    @property
    def needs_more(self) -> bool:
        """Whether sampling must go on, as it does until most of the checked calls bear out their claims."""
        short = sum(
            observed > claimed * (1 + _MARGIN_OF_CALL) + _MARGIN_US for claimed, observed in self._calls
        )
        return self._needed and 2 * short >= len(self._calls)

    def is_due(self) -> bool:
        """Decide whether the next round gets a spot check."""
        if self.needs_more and self._rounds_to_first <= 0:
            return True
        return self._needed and self._secret.random() < _SHARE_OF_ROUNDS

    def add_round(self, claimed_us: list[float], spot_check_us: list[float]) -> None:
        """Take in a round's times, checked or not. Raises a refusal once enough claims have fallen short."""
        self._rounds_to_first -= 1
        self._calls += zip(claimed_us, spot_check_us, strict=False)
        if self.needs_more and len(self._calls) >= _CALLS_TO_DISPUTE:
            claimed, observed = map(statistics.median, zip(*self._calls, strict=True))
            raise TimeDisputed(
                Verdict.RULE_VIOLATION,
                f"The submission's process reported {claimed:,.1f} µs for calls that took {observed:,.1f} µs "
                "by the clock outside it. The timers must be left alone.",
            )
