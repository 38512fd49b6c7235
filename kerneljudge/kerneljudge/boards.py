"""Leaderboards as the API shows them."""

from datetime import datetime

from kerneljudge.model import Model


class LeaderboardEntry(Model):
    rank: int
    submitter: str
    submission_id: str
    score: float
    speedup: float
    time_us: float
    timing_verified: bool
    submitted_at: datetime


class Leaderboard(Model):
    """Each submitter's best, by score and then by speed-up, for one version of a problem on one hardware."""

    problem: str
    problem_version: str
    hardware: str | None
    """Null if nothing is ranked yet and none was asked for."""
    available_hardware: list[str]
    """Every hardware that has a board for this problem, the one with most entries first."""
    entries: list[LeaderboardEntry]
