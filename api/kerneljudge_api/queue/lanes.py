"""Lanes: the first-in, first-out sub-queues that make up the queue. `scheduler.py` chooses among them."""

import json
from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, bindparam, func, select

from kerneljudge._shared.hardware import satisfies
from kerneljudge.models.evaluations import Priority
from kerneljudge.models.submissions import Status
from kerneljudge_api.db.schema import evaluations

E = evaluations.c

QUEUED = E.status == Status.QUEUED
QUEUE_TOPIC = "queue"
"""The topic that is notified when a lane gains or loses jobs, other than by their starting."""

# This takes one index look-up for each lane, whereas DISTINCT would read the whole queue.
# PostgreSQL would do the same for MIN, while its statistics say that the queue is short.
_FIRST = select(E.line).where(QUEUED).order_by(E.line).limit(1)
_STEPS = select(_FIRST.scalar_subquery().label("line")).cte("steps", recursive=True)
_NEXT = _FIRST.where(E.line > _STEPS.c.line).correlate(_STEPS).scalar_subquery()
_STEPS = _STEPS.union_all(select(_NEXT).where(_STEPS.c.line.is_not(None)))
_NON_EMPTY = select(_STEPS.c.line).where(_STEPS.c.line.is_not(None))
_SIZE = select(func.count()).where(QUEUED, E.line == bindparam("line"))


class Account(NamedTuple):
    """The team whose fair share an evaluation uses, and the key whose quotas it uses."""

    team: str = ""
    key: int | None = None
    """The number of a stored key. None for a caller without one, who has no quotas."""


NO_ACCOUNT = Account()


class Lane(NamedTuple):
    """The jobs that have the same account, priority, wanted hardware and wanted back ends."""

    team: str
    key: int | None
    priority: Priority
    hardware: str | None
    backends: tuple[str, ...] = ()
    """The back ends that a worker has lacked for these jobs, and that the next must have."""

    @property
    def text(self) -> str:
        """The lane as it is stored in the `evaluations.line` column."""
        return json.dumps([*self[:-1], *self.backends], ensure_ascii=False, separators=(",", ":"))

    @property
    def account(self) -> Account:
        return Account(self.team, self.key)

    def is_held_back(self, spent_keys: Collection[int]) -> bool:
        """Whether its jobs must wait, given the keys that have used up their GPU time."""
        return self.key in spent_keys and self.priority is not Priority.CONFIRMATION

    def suits(self, hardware: str, known_hardware: Collection[str]) -> bool:
        """Whether that is the hardware that the lane's jobs want."""
        return not self.hardware or satisfies(hardware, self.hardware, known_hardware)

    def suits_worker(self, hardware: str, backends: Collection[str], known_hardware: Collection[str]) -> bool:
        """Whether a worker with that hardware and those back ends may take the lane's jobs."""
        return self.suits(hardware, known_hardware) and all(name in backends for name in self.backends)


@lru_cache(maxsize=65536)
def parse_lane(text: str) -> Lane:
    """The inverse of `Lane.text`."""
    team, key, priority, hardware, *backends = json.loads(text)
    return Lane(team, key, Priority(priority), hardware, tuple(backends))


def account_of(text: str | None) -> Account:
    """Returns the account of a stored lane. Evaluations finished under an early schema have no lane."""
    return parse_lane(text).account if text else NO_ACCOUNT


def team_of_submission(db: Connection, submission_id: str) -> str:
    """Returns the team that sent it. Only its first evaluation tells, as a re-score has no account."""
    return account_of(db.scalar(select(E.line).where(E.id == submission_id))).team


def is_of_team(team: str) -> ColumnElement[bool]:
    """Returns the condition that an evaluation's lane is one of that team's."""
    start = f"[{json.dumps(team, ensure_ascii=False)},"
    return func.substr(func.coalesce(E.line, '["",'), 1, len(start)) == start


def non_empty(db: Connection) -> list[Lane]:
    """Returns the lanes that have queued jobs."""
    return list(map(parse_lane, db.scalars(_NON_EMPTY)))


def size(db: Connection, lane: Lane) -> int:
    """Returns the number of jobs queued in the lane."""
    return db.scalar(_SIZE, {"line": lane.text}) or 0
