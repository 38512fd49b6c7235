"""Leaderboards, their records over time, and the overall table, as the API returns them."""

from datetime import datetime
from typing import Literal

from kerneljudge.models.base import Model


class LeaderboardEntry(Model):
    """One submitter's best submission on a leaderboard."""

    rank: int
    """The entry's rank, from 1. Entries whose measurements cannot be told apart share a rank."""
    submitter: str
    """The submitter's name."""
    submission_id: str
    """The id of the submission."""
    score: float
    """The submission's score, by the problem's scoring rule."""
    speedup: float
    """The baseline's time divided by the submission's."""
    time_us: float
    """The time of one call in microseconds, as the geometric mean over the cases."""
    timing_verified: bool
    """Whether a clock outside the submission's process took its time. Only an old entry can have false."""
    submitted_at: datetime
    """When the submission was sent."""
    speedup_interval: tuple[float, float] | None = None
    """The lowest and highest speed-up that the 95% intervals of the measurements allow."""
    confirmed: bool = False
    """Whether the submission was measured twice. If so, the figures are those of the worse measurement."""
    awaits_rescore: bool = False
    """Whether it was judged by an earlier evaluator, so that its figures may change in a re-score."""


class Leaderboard(Model):
    """The ranking for one version of a problem on one kind of hardware.

    It holds each submitter's best submission, ordered by score and then by speed-up.
    """

    problem: str
    """The problem's name."""
    problem_version: str
    """The version of the problem that the entries were judged on."""
    hardware: str | None
    """The name of the hardware. Null if nothing is ranked yet and the request named no hardware."""
    available_hardware: list[str]
    """All hardware that has a board for this version, starting with the one that has the most entries."""
    entries: list[LeaderboardEntry]
    """One page of entries, the best first."""
    total: int = 0
    """The number of entries on all pages."""
    outdated: bool = False
    """Whether the problem has been edited since this version."""
    available_versions: list[str] = []
    """The versions of the problem that have a board."""


class BoardRecord(Model):
    """A submission that was the best on its leaderboard when it arrived."""

    submitter: str
    """The submitter's name."""
    submission_id: str
    """The id of the submission."""
    score: float
    """The submission's score, by the problem's scoring rule."""
    speedup: float
    """The baseline's time divided by the submission's."""
    at: datetime
    """When the submission was judged."""


BoardChangeKind = Literal[
    "new_version", "rescored", "rolled_back", "disqualified", "reinstated", "rescheduled", "retired"
]


class BoardChange(Model):
    """Something other than a new entry that has changed a problem's leaderboards."""

    at: datetime
    """When it happened."""
    kind: BoardChangeKind
    """What happened."""
    reason: str
    """Why it happened. It may be empty."""
    problem_version: str | None = None
    """For a new version or a rollback, the version whose boards were shown afterwards."""
    submitter: str | None = None
    """For a disqualification or a reinstatement, the submitter's name."""
    submission_id: str | None = None
    """For a disqualification or a reinstatement, the id of the submission."""


class BoardRecords(Model):
    """The history of a leaderboard: its best result over time, and its other changes."""

    problem: str
    """The problem's name."""
    problem_version: str
    """The version of the problem that the board is for."""
    hardware: str | None
    """The name of the hardware. Null if nothing is ranked yet and the request named no hardware."""
    records: list[BoardRecord]
    """Each submission that set a record, the oldest first."""
    changes: list[BoardChange] = []
    """The latest 200 changes to the problem's leaderboards, the newest first."""


class OverallEntry(Model):
    """One submitter's standing across all problems."""

    rank: int
    """The submitter's rank by points, from 1."""
    submitter: str
    """The submitter's name."""
    points: float
    """The sum over problems of the submitter's speed-up as a share of the leader's.

    Entries that tie on a board get the same points for it.
    """
    problems: int
    """The number of boards on which the submitter has an entry."""
    first_places: int
    """The number of boards on which the submitter has rank 1."""
    speedup: float
    """The geometric mean of the submitter's speed-ups on those boards."""


class Overall(Model):
    """The overall table: a ranking across all problems' leaderboards on one kind of hardware."""

    hardware: str | None
    """The name of the hardware. Null if nothing is ranked yet and the request named no hardware."""
    available_hardware: list[str]
    """All hardware that has at least one board."""
    problems: int
    """The number of problems that have a board on this hardware."""
    total: int
    """The number of entries on all pages."""
    entries: list[OverallEntry]
    """One page of entries, the best first."""
