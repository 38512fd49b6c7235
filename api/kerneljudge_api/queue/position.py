"""Estimating a submission's position in the queue, on the assumption that teams take turns."""

import time
from collections import Counter

from sqlalchemy import Connection, bindparam, func, select

from kerneljudge.models.evaluations import Priority
from kerneljudge_api.db.schema import evaluations
from kerneljudge_api.queue import lanes
from kerneljudge_api.queue.lanes import QUEUED, Lane

E = evaluations.c

_BLOCK = 1024
_PAST_LAST_NUMBER = 2**62
_COUNT_BETWEEN = select(func.count()).where(
    QUEUED, E.line == bindparam("line"), E.number.between(bindparam("first"), bindparam("last"))
)


class QueuePositions:
    """Computes queue positions.

    Counting a long lane is slow, so counts over `_BLOCK` are cached for a second. In the submission's own
    lanes, the last block of evaluation numbers is always counted afresh.
    """

    def __init__(self) -> None:
        self._cached_at_second = 0
        self._cached_counts: dict[tuple[Lane, int], int] = {}

    def position(self, db: Connection, own_lane: Lane, number: int) -> int:
        """Returns the position, from 1, of the first evaluation with that number in `own_lane`."""
        if self._cached_at_second != (second := int(time.monotonic())):
            self._cached_at_second, self._cached_counts = second, {}
        block_start = number - number % _BLOCK
        confirmations, ahead_in_team, other_teams = 0, 0, Counter[str]()
        for lane in lanes.non_empty(db):
            if lane.priority is Priority.CONFIRMATION:
                confirmations += self._count_before(db, lane, _PAST_LAST_NUMBER)
            elif lane.team != own_lane.team and lane.priority is not Priority.RESCORE:
                other_teams[lane.team] += self._count_before(db, lane, _PAST_LAST_NUMBER)
            elif lane.team == own_lane.team and lane.priority < own_lane.priority:
                ahead_in_team += self._count_before(db, lane, _PAST_LAST_NUMBER)
            elif lane.team == own_lane.team and lane.priority == own_lane.priority:
                ahead_in_team += self._count_before(db, lane, block_start)
                ahead_in_team += _count_between(db, lane, block_start, number - 1)
        # Each other team gets one turn for each of this team's, until it has nothing left.
        ahead_in_other_teams = sum(min(size, ahead_in_team) for size in other_teams.values())
        return confirmations + ahead_in_team + ahead_in_other_teams + 1

    def _count_before(self, db: Connection, lane: Lane, number: int) -> int:
        """Returns how many of the lane's queued jobs have a lower number."""
        if (count := self._cached_counts.get((lane, number))) is None:
            count = _count_between(db, lane, 0, number - 1)
            if count > _BLOCK:
                self._cached_counts[lane, number] = count
        return count


def _count_between(db: Connection, lane: Lane, first: int, last: int) -> int:
    return db.scalar(_COUNT_BETWEEN, {"line": lane.text, "first": first, "last": last}) or 0
