"""Medians, their confidence intervals, and when to stop sampling."""

import math
import statistics
from dataclasses import dataclass

_MIN_SAMPLES = 3
_FEW_SAMPLES = 6  # The fewest that give a 95% interval.
ENOUGH_SAMPLES = 24
_MAX_SAMPLES = 400
_TIGHT_SHARE = 0.005
_TIGHT_US = 0.3
_TAIL = 0.025


@dataclass(frozen=True)
class Estimate:
    """The median of some samples, with its 95% confidence interval."""

    median_us: float
    interval_us: tuple[float, float]

    @property
    def is_tight(self) -> bool:
        """Whether the interval is narrow enough to stop sampling."""
        return self.is_within(_TIGHT_SHARE, _TIGHT_US)

    def widened_by(self, margin_us: float) -> tuple[float, float]:
        """Return the interval with that margin on each side."""
        low, high = self.interval_us
        return max(low - margin_us, 0), high + margin_us

    def is_within(self, share: float, or_us: float) -> bool:
        """Return whether half of the interval is at most that share of the median, or at most `or_us`."""
        low, high = self.interval_us
        return (high - low) / 2 <= max(share * self.median_us, or_us)


def estimate(samples_us: list[float]) -> Estimate:
    """Estimate the median. The interval comes from order statistics, so it assumes no distribution."""
    ordered, count = sorted(samples_us), len(samples_us)
    dropped, ways = 0, 1
    while (ways := ways + math.comb(count, dropped + 1)) / 2**count <= _TAIL:
        dropped += 1
    return Estimate(statistics.median(ordered), (ordered[dropped], ordered[-1 - dropped]))


def has_enough(
    samples_us: list[float], *, out_of_time: bool, are_costly: bool = False, is_slow: bool = False
) -> bool:
    """Return whether sampling can stop."""
    count, enough = len(samples_us), _FEW_SAMPLES if are_costly else ENOUGH_SAMPLES
    return (
        count >= _MAX_SAMPLES
        or (count >= (1 if is_slow else _MIN_SAMPLES) and out_of_time)
        or (count >= enough and estimate(samples_us).is_tight)
    )
