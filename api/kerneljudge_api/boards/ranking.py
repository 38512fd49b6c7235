"""The rules of a board, apart from where it is stored."""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

MOST_DOUBT = 0.05
"""How far above its speed-up an entry's interval counts, so that a noisy kernel cannot tie with everybody."""


class Board(NamedTuple):
    problem: str
    problem_version: str
    hardware: str


class Standing(NamedTuple):
    """A ranked result. `low` and `high` are the ends of its speed-up's interval."""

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
        """Whether it is better by more than the two measurements leave in doubt."""
        return self.low > other.bar

    @property
    def bar(self) -> float:
        """What the low end of another's interval has to clear."""
        return min(self.high, self.speedup * (1 + MOST_DOUBT))


class Place(NamedTuple):
    rank: int
    standing: Standing
    head: Standing
    """The first of those that share the rank."""


def improvements(in_order: Iterable[Standing]) -> list[Standing]:
    """Those that become their submitter's entry. A luckier draw of the same speed does not."""
    best: dict[str, Standing] = {}
    found = []
    for standing in in_order:
        if standing.submitter not in best or standing.beats(best[standing.submitter]):
            best[standing.submitter] = standing
            found.append(standing)
    return found


def latest(improved: Iterable[Standing]) -> list[Standing]:
    return list({standing.submitter: standing for standing in improved}.values())


def rank(best: Iterable[Standing]) -> list[Place]:
    """An entry is held against the head of its tie, not its neighbour, so that ties do not chain."""
    places: list[Place] = []
    for standing in sorted(best, key=lambda s: (-s.score, -s.speedup, s.finished_at, s.evaluation)):
        if places and not (last := places[-1]).head.beats(standing):
            places.append(Place(last.rank, standing, last.head))
        else:
            places.append(Place(len(places) + 1, standing, standing))
    return places
