"""The fair scheduler, which chooses the next job for a free slot. It only reads.

Second measurements come first and re-scores last. In between, a free slot goes to the team with the fewest
evaluations running on that hardware, and among equals to the one that was served longest ago. So teams share
the slots' time equally, however much each has queued and however long its kernels run.

A job is a suspect if a worker stopped responding while running it, since the job may have been the cause. A
worker holds at most one suspect at a time, so that if it dies too, the cause is known.
"""

import itertools
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterable
from functools import cached_property
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, func, select

from kerneljudge.models.evaluations import Priority
from kerneljudge.models.submissions import Status
from kerneljudge_api.db.schema import evaluations
from kerneljudge_api.queue import lanes, quotas
from kerneljudge_api.queue.lanes import QUEUED, Lane

E = evaluations.c

_RUNNING = E.status == Status.RUNNING
# Written as a range, because for an equality PostgreSQL prefers to scan the whole table by number.
_IN_LANE = QUEUED & E.line.between(bindparam("line"), bindparam("line"))
_FRONT = select(E.number, E.id, E.attempts, E.losses).where(_IN_LANE)
_FRONT = _FRONT.order_by(E.line, E.number).limit(bindparam("count"))
_FRONT_WITHOUT_SUSPECTS = _FRONT.where(E.losses == 0)
_GROUPED_BY = (E.holder, E.line, E.running_on)
_RUNNING_COUNTS = select(*_GROUPED_BY, func.count()).where(_RUNNING).group_by(*_GROUPED_BY)
_SUSPECT_HOLDERS = select(E.holder).where(_RUNNING, E.losses > 0)
# Single submissions and batches share a tier, so priority orders them only within a team.
_TIERS = {Priority.CONFIRMATION: 0, Priority.LIVE: 1, Priority.BATCH: 1, Priority.RESCORE: 2}


class FreeSlot(NamedTuple):
    """A worker's room for one job."""

    holder: str
    hardware: str | None
    """The worker's hardware. None matches every job, which serves to preview the order of the queue."""
    lowest: Priority = Priority.RESCORE
    """The lowest priority that the slot accepts."""
    backends: tuple[str, ...] = ()
    fingerprint: str | None = None

    def accepts(self, lane: Lane, known_hardware: Collection[str]) -> bool:
        return lane.priority <= self.lowest and (
            self.hardware is None or lane.suits_worker(self.hardware, self.backends, known_hardware)
        )


class QueuedJob(NamedTuple):
    """A job near the front of its lane."""

    number: int
    id: str
    attempts: int
    losses: int
    lane: Lane


class Turns:
    """The order in which teams were last served. It starts afresh with each API process."""

    def __init__(self) -> None:
        self.last: dict[str, int] = {}
        self._numbers = itertools.count(1)

    def record(self, teams: Iterable[str]) -> None:
        self.last.update(zip(teams, self._numbers, strict=False))


def runnable_lanes(db: Connection) -> list[Lane]:
    """Returns the lanes whose jobs may run: those that are not held back by a GPU time quota."""
    candidates = lanes.non_empty(db)
    spent_keys = quotas.out_of_gpu_time(db, {lane.key for lane in candidates})
    return [lane for lane in candidates if not lane.is_held_back(spent_keys)]


def front(db: Connection, lane: Lane, count: int, *, skip_suspects: bool = False) -> list[QueuedJob]:
    """Returns the first `count` queued jobs of the lane."""
    query = _FRONT_WITHOUT_SUSPECTS if skip_suspects else _FRONT
    rows = db.execute(query, {"line": lane.text, "count": count}).all()
    return [QueuedJob(number, job_id, attempts, losses, lane) for number, job_id, attempts, losses in rows]


def suspect_holders(db: Connection) -> set[str]:
    """Returns the workers that hold a suspect."""
    return set(db.scalars(_SUSPECT_HOLDERS))


class RunningJobs(NamedTuple):
    """The number of running jobs, counted in three ways."""

    by_team: Counter[tuple[str, str | None]]
    """By team and hardware, without re-scores."""
    by_holder: Counter[str]
    rescores_by_holder: Counter[str]

    def add(self, holder: str, lane: Lane, hardware: str | None, count: int) -> None:
        self.by_holder[holder] += count
        if lane.priority is Priority.RESCORE:
            self.rescores_by_holder[holder] += count
        else:
            self.by_team[lane.team, hardware] += count


class FairScheduler:
    """Chooses jobs from one snapshot, each as if the earlier ones had started.

    `expected_choices` only decides how many rows it reads at once.
    """

    def __init__(
        self, db: Connection, turns: Turns, expected_choices: int, known_hardware: Collection[str] = ()
    ) -> None:
        self._db, self._turns, self._known_hardware = db, turns, known_hardware
        self._lanes = runnable_lanes(db)
        self.team_count = len({lane.team for lane in self._lanes})
        self._first_read = expected_choices // max(self.team_count, 1) + 1
        self._fronts: dict[tuple[Lane, bool], deque[QueuedJob]] = defaultdict(deque)
        self._next_read: dict[tuple[Lane, bool], int] = {}
        self._suitable: dict[tuple[object, ...], dict[tuple[int, str, int], list[Lane]]] = {}
        self._chosen: set[int] = set()
        self._served_now: dict[str, int] = {}

    def choose(self, slot: FreeSlot) -> QueuedJob | None:
        """Returns the next job that suits the slot, or None. No job is chosen twice."""
        groups = self._lanes_that_suit(slot)
        for group in self._by_precedence(groups, slot):
            if heads := [head for lane in groups[group] if (head := self._next_for_slot(lane, slot))]:
                return self._mark_chosen(min(heads), slot)
        return None

    @cached_property
    def running(self) -> RunningJobs:
        """The jobs that are running, and those that have been chosen since this was first read."""
        counts = RunningJobs(Counter(), Counter(), Counter())
        for holder, text, hardware, count in self._db.execute(_RUNNING_COUNTS).all():
            counts.add(holder, lanes.parse_lane(text), hardware, count)
        return counts

    def _lanes_that_suit(self, slot: FreeSlot) -> dict[tuple[int, str, int], list[Lane]]:
        """Returns the lanes that the slot accepts, by tier, team and priority."""
        if (kind := (slot.hardware, slot.backends, slot.lowest)) not in self._suitable:
            self._suitable[kind] = defaultdict(list)
            for lane in self._lanes:
                if slot.accepts(lane, self._known_hardware):
                    self._suitable[kind][_TIERS[lane.priority], lane.team, lane.priority].append(lane)
        return self._suitable[kind]

    def _by_precedence(
        self, groups: Iterable[tuple[int, str, int]], slot: FreeSlot
    ) -> list[tuple[int, str, int]]:
        if self.team_count == 1:
            return sorted(groups)
        running, served_now, last = self.running.by_team, self._served_now, self._turns.last

        def precedence(group: tuple[int, str, int]) -> tuple[object, ...]:
            tier, team, _ = group
            return (
                tier,
                running.get((team, slot.hardware), 0),
                served_now.get(team, 0),
                last.get(team, 0),
                group,
            )

        return sorted(groups, key=precedence)

    def _next_for_slot(self, lane: Lane, slot: FreeSlot) -> QueuedJob | None:
        head = self._first_unchosen(lane, skip_suspects=False)
        if head and head.losses and slot.hardware and slot.holder in self._suspect_holders:
            return self._first_unchosen(lane, skip_suspects=True)
        return head

    def _first_unchosen(self, lane: Lane, *, skip_suspects: bool) -> QueuedJob | None:
        """Returns the lane's first job that has not been chosen yet, reading more of the lane if need be."""
        jobs = self._fronts[key := (lane, skip_suspects)]
        while True:
            while jobs and jobs[0].number in self._chosen:
                jobs.popleft()
            if jobs or not (count := self._next_read.get(key, self._first_read)):
                return jobs[0] if jobs else None
            jobs += front(self._db, lane, count, skip_suspects=skip_suspects)
            self._next_read[key] = 4 * count if len(jobs) == count else 0

    def _mark_chosen(self, job: QueuedJob, slot: FreeSlot) -> QueuedJob:
        """Records that the job was chosen, so that later choices allow for it."""
        self._chosen.add(job.number)
        if job.losses:
            self._suspect_holders.add(slot.holder)
        if job.lane.priority is not Priority.RESCORE:
            self._served_now[job.lane.team] = len(self._chosen)
        if slot.hardware:
            self.running.add(slot.holder, job.lane, slot.hardware, 1)
        return job

    @cached_property
    def _suspect_holders(self) -> set[str]:
        return suspect_holders(self._db)
