"""The ranking rules of a leaderboard, as pure functions."""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

MAX_UNCERTAINTY = 0.05
"""How far above its speed-up an entry's interval may reach, so that a noisy kernel cannot tie with all."""


class Board(NamedTuple):
    """The identity of one leaderboard."""

    problem: str
    problem_version: str
    hardware: str


class Standing(NamedTuple):
    """A result that can be ranked. `low` and `high` are the ends of its speed-up's interval."""

    evaluation: int
    submitter: str
    submission_id: str
    score: float
    speedup: float
    low: float
    high: float
    time_us: float
    timing_verified: bool
    confirmed: bool
    submitted_at: datetime
    finished_at: datetime

    def beats(self, other: "Standing") -> bool:
        """Whether it is better than `other` by more than the uncertainty of the two measurements."""
        return self.low > other.bar

    @property
    def bar(self) -> float:
        """The value that the low end of another standing's interval must exceed to beat this one."""
        return min(self.high, self.speedup * (1 + MAX_UNCERTAINTY))


class RankedStanding(NamedTuple):
    """A standing with its rank on a board."""

    rank: int
    standing: Standing
    head: Standing
    """The best of the standings that share this rank."""


def improvements(in_order: Iterable[Standing]) -> list[Standing]:
    """Returns the standings that beat their submitter's best so far. `in_order` is chronological.

    A luckier measurement of the same speed is not an improvement.
    """
    best: dict[str, Standing] = {}
    improved = []
    for standing in in_order:
        if standing.submitter not in best or standing.beats(best[standing.submitter]):
            best[standing.submitter] = standing
            improved.append(standing)
    return improved


def latest(improved: Iterable[Standing]) -> list[Standing]:
    """Returns each submitter's last standing."""
    return list({standing.submitter: standing for standing in improved}.values())


def rank(best: Iterable[Standing]) -> list[RankedStanding]:
    """Sorts and ranks the standings. Those that cannot be told apart share a rank.

    Each is compared with the best of the tie above it, not with its neighbour, so that ties do not chain.
    """
    ranked: list[RankedStanding] = []
    for standing in sorted(best, key=lambda s: (-s.score, -s.speedup, s.finished_at, s.evaluation)):
        if ranked and not (last := ranked[-1]).head.beats(standing):
            ranked.append(RankedStanding(last.rank, standing, last.head))
        else:
            ranked.append(RankedStanding(len(ranked) + 1, standing, standing))
    return ranked
