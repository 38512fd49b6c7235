"""Leaderboards as the API shows them."""

from datetime import datetime

from kerneljudge.models.base import Model


class LeaderboardEntry(Model):
    rank: int
    """Entries that cannot be told apart share it."""
    submitter: str
    submission_id: str
    score: float
    speedup: float
    time_us: float
    timing_verified: bool
    submitted_at: datetime
    speedup_interval: tuple[float, float] | None = None
    confirmed: bool = False
    """Whether it was measured twice. The figures are then the worse ones."""


class Leaderboard(Model):
    """Each submitter's best, by score and then by speed-up, for one version of a problem on one hardware."""

    problem: str
    problem_version: str
    hardware: str | None
    """Null if nothing is ranked yet and none was asked for."""
    available_hardware: list[str]
    """Every hardware that has a board for this version, the one with most entries first."""
    entries: list[LeaderboardEntry]
    total: int = 0
    """Entries on all pages."""
    outdated: bool = False
    """Whether the problem has been edited since this version."""
    available_versions: list[str] = []


class BoardRecord(Model):
    """An entry that was the best of its board when it came."""

    submitter: str
    submission_id: str
    score: float
    speedup: float
    at: datetime


class BoardRecords(Model):
    problem: str
    problem_version: str
    hardware: str | None
    records: list[BoardRecord]
    """The oldest first."""


class OverallEntry(Model):
    rank: int
    submitter: str
    points: float
    """For each problem, its speed-up as a share of the leader's. Entries that tie get the same."""
    problems: int
    first_places: int
    speedup: float
    """The geometric mean over its problems."""


class Overall(Model):
    """All problems' boards on one hardware."""

    hardware: str | None
    available_hardware: list[str]
    problems: int
    """How many have a board on this hardware."""
    total: int
    entries: list[OverallEntry]
