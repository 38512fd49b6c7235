"""The fair scheduler, which chooses the next job for a free slot.

Second measurements come first and re-scores last. In between, a free slot goes to the team with the fewest
evaluations running on that hardware, and among equals to the one that was served longest ago. So teams share
the slots' time equally, however much each has queued and however long its kernels run.
"""

import time
from collections import Counter, deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

from sqlalchemy import Connection, bindparam, func, insert, select, update

from kerneljudge.models.evaluations import Priority
from kerneljudge.models.submissions import Status
from kerneljudge_api.db.schema import evaluations, teams
from kerneljudge_api.db.transactions import AnyRow
from kerneljudge_api.queue import lanes, quotas
from kerneljudge_api.queue.lanes import QUEUED, Lane

E = evaluations.c

_RUNNING = E.status == Status.RUNNING
# Written as a range, because for an equality PostgreSQL prefers to scan the whole table by number.
_IN_LANE = QUEUED & E.line.between(bindparam("line"), bindparam("line"))
_FRONT = select(E.number, E.id, E.attempts, E.losses, E.line, E.digest).where(_IN_LANE)
_FRONT = _FRONT.order_by(E.line, E.number).limit(bindparam("count"))
_FRONT_WITHOUT_SUSPECTS = _FRONT.where(E.losses == 0)
_RUNNING_COUNTS = select(E.line, E.running_on, func.count()).where(_RUNNING).group_by(E.line, E.running_on)
_SUSPECT_HOLDERS = select(E.holder).where(_RUNNING, E.losses > 0)
_SELECT_TEAMS = select(teams).where(teams.c.name.in_(bindparam("names", expanding=True)))
_UPDATE_TEAM = update(teams).where(teams.c.name == bindparam("team"))
# Single submissions and batches share a tier, so priority orders them only within a team.
_TIERS = {Priority.CONFIRMATION: 0, Priority.LIVE: 1, Priority.BATCH: 1, Priority.RESCORE: 2}


@dataclass(frozen=True)
class FreeSlot:
    """A worker's request for one job."""

    holder: str
    """The worker, as leases identify it."""
    hardware: str | None
    """The worker's hardware. None matches every job, which serves to preview the order of the queue."""
    lowest: Priority = Priority.RESCORE
    """The lowest priority that the slot accepts."""
    backends: Collection[str] = ()
    """The worker's back ends."""


def runnable_lanes(db: Connection) -> list[Lane]:
    """Returns the lanes whose jobs may run: those that are not held back by a GPU time quota."""
    candidates = lanes.non_empty(db)
    exhausted_keys = quotas.out_of_gpu_time(db, {lane.key for lane in candidates if lane.key})
    return [
        lane
        for lane in candidates
        if lane.key not in exhausted_keys or lane.priority is Priority.CONFIRMATION
    ]


def front(db: Connection, lane: Lane, count: int) -> list[AnyRow]:
    """Returns the first `count` queued jobs of the lane."""
    return list(db.execute(_FRONT, {"line": lane.text, "count": count}))


class FairScheduler:
    """Chooses up to `max_choices` jobs within one transaction. It does not lease them.

    A job is a suspect if a worker stopped responding while running it, since the job may have been the cause.
    """

    def __init__(self, db: Connection, max_choices: int, known_hardware: Collection[str] = ()) -> None:
        self._db = db
        self._max_choices = max_choices
        self._known_hardware = known_hardware
        self._lanes = runnable_lanes(db)
        self._has_several_teams = len({lane.team for lane in self._lanes}) > 1
        self._fronts: dict[tuple[Lane, bool], deque[AnyRow]] = {}
        self._chosen: set[int] = set()
        self._served_now: dict[str, int] = {}

    def choose(self, slot: FreeSlot) -> AnyRow | None:
        """Returns the next job that suits the slot, or None. No job is chosen twice."""
        for equal_lanes in self._lanes_by_precedence(slot):
            heads = [head for lane in equal_lanes if (head := self._next_for_slot(lane, slot))]
            if heads:
                return self._mark_chosen(min(heads, key=lambda head: head.number), slot)
        return None

    def forget_fronts(self) -> None:
        """Makes later choices read the lanes again. Call it when jobs have been taken out of them."""
        self._fronts.clear()

    def save(self) -> None:
        """Stores when each team was last served."""
        for team, served_ns in self._served_now.items():
            if not self._db.execute(_UPDATE_TEAM, {"team": team, "served_ns": served_ns}).rowcount:
                self._db.execute(insert(teams), {"name": team, "served_ns": served_ns})

    def _lanes_by_precedence(self, slot: FreeSlot) -> Iterator[Iterator[Lane]]:
        """Returns the lanes that suit the slot, in groups of equal precedence, the first to serve first."""

        def precedence(lane: Lane) -> tuple[int, int, int, str, int]:
            team_key = self._team_precedence(lane.team, slot) if self._has_several_teams else (0, 0)
            return _TIERS[lane.priority], *team_key, lane.team, lane.priority

        def suits_slot(lane: Lane) -> bool:
            return lane.priority <= slot.lowest and (
                not slot.hardware or lane.suits_worker(slot.hardware, slot.backends, self._known_hardware)
            )

        suitable = sorted(filter(suits_slot, self._lanes), key=precedence)
        return (group for _, group in groupby(suitable, precedence))

    def _team_precedence(self, team: str, slot: FreeSlot) -> tuple[int, int]:
        """Returns the team's sort key: its running jobs on this hardware, then when it was last served."""
        running = self._running_counts[team, slot.hardware]
        return running, self._served_now.get(team) or self._last_served.get(team, 0)

    def _next_for_slot(self, lane: Lane, slot: FreeSlot) -> AnyRow | None:
        """Returns the lane's first job that the slot may take.

        A worker holds at most one suspect at a time, so that if it dies too, the cause is known.
        """
        head = self._first_unchosen(lane, skip_suspects=False)
        if head and head.losses and slot.hardware and slot.holder in self._suspect_holders:
            return self._first_unchosen(lane, skip_suspects=True)
        return head

    def _first_unchosen(self, lane: Lane, *, skip_suspects: bool) -> AnyRow | None:
        """Returns the lane's first job that has not been chosen yet."""
        if (lane, skip_suspects) not in self._fronts:
            found = self._db.execute(
                _FRONT_WITHOUT_SUSPECTS if skip_suspects else _FRONT,
                {"line": lane.text, "count": self._max_choices},
            )
            self._fronts[lane, skip_suspects] = deque(found)
        rows = self._fronts[lane, skip_suspects]
        while rows and rows[0].number in self._chosen:
            rows.popleft()
        return rows[0] if rows else None

    def _mark_chosen(self, row: AnyRow, slot: FreeSlot) -> AnyRow:
        """Records that the job was chosen, so that later choices allow for it."""
        lane = lanes.parse_lane(row.line)
        self._chosen.add(row.number)
        if row.losses:
            self._suspect_holders.add(slot.holder)
        if lane.priority is not Priority.RESCORE:
            self._served_now[lane.team] = time.time_ns()
            if self._has_several_teams and slot.hardware:
                self._running_counts[lane.team, slot.hardware] += 1
        return row

    @cached_property
    def _running_counts(self) -> Counter[tuple[str, str | None]]:
        """The number of running jobs, other than re-scores, by team and hardware."""
        counts = Counter[tuple[str, str | None]]()
        for text, hardware, count in self._db.execute(_RUNNING_COUNTS):
            if (lane := lanes.parse_lane(text)).priority is not Priority.RESCORE:
                counts[lane.team, hardware] += count
        return counts

    @cached_property
    def _last_served(self) -> dict[str, int]:
        """When each team with queued jobs was last served, in nanoseconds since 1970."""
        rows = self._db.execute(_SELECT_TEAMS, {"names": list({lane.team for lane in self._lanes})})
        return {row.name: row.served_ns for row in rows}

    @cached_property
    def _suspect_holders(self) -> set[str]:
        """The workers that hold a suspect."""
        return set(self._db.scalars(_SUSPECT_HOLDERS))
