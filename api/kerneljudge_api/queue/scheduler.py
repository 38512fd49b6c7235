"""Whose evaluation is next.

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

from kerneljudge._shared.hardware import suits
from kerneljudge.models.evaluations import Priority
from kerneljudge.models.submissions import Status
from kerneljudge_api.db.schema import evaluations, teams
from kerneljudge_api.db.transactions import AnyRow
from kerneljudge_api.queue import lanes, quotas
from kerneljudge_api.queue.lanes import QUEUED, Line

E = evaluations.c

_RUNNING = E.status == Status.RUNNING
# As a range, or PostgreSQL would rather walk the whole table in the order of its numbers.
_IN_LINE = QUEUED & E.line.between(bindparam("line"), bindparam("line"))
_FRONT = select(E.number, E.id, E.attempts, E.losses, E.line).where(_IN_LINE)
_FRONT = _FRONT.order_by(E.line, E.number).limit(bindparam("count"))
_CLEAN_FRONT = _FRONT.where(E.losses == 0)
_LOAD = select(E.line, E.running_on, func.count()).where(_RUNNING).group_by(E.line, E.running_on)
_WITH_SUSPECTS = select(E.holder).where(_RUNNING, E.losses > 0)
_SERVED = select(teams).where(teams.c.name.in_(bindparam("names", expanding=True)))
_SERVE = update(teams).where(teams.c.name == bindparam("team"))
_TIERS = {Priority.CONFIRMATION: 0, Priority.LIVE: 1, Priority.BATCH: 1, Priority.RESCORE: 2}


@dataclass(frozen=True)
class FreeSlot:
    """A worker with a free slot."""

    holder: str
    hardware: str | None
    """None for one that could take anything."""
    lowest: Priority = Priority.RESCORE


def open_lines(db: Connection) -> list[Line]:
    """Those that wait for nothing but a worker."""
    waiting = lanes.waiting(db)
    spent = quotas.out_of_gpu_time(db, {line.key for line in waiting if line.key})
    return [line for line in waiting if line.key not in spent or line.priority is Priority.CONFIRMATION]


def front(db: Connection, line: Line, count: int) -> list[AnyRow]:
    return list(db.execute(_FRONT, {"line": line.text, "count": count}))


class FairScheduler:
    """For up to `depth` choices in one transaction."""

    def __init__(self, db: Connection, depth: int, known_hardware: Collection[str] = ()) -> None:
        self._db = db
        self._depth = depth
        self._known = known_hardware
        self._lines = open_lines(db)
        self._is_contested = len({line.team for line in self._lines}) > 1
        self._fronts: dict[tuple[Line, bool], deque[AnyRow]] = {}
        self._taken: set[int] = set()
        self._served_now: dict[str, int] = {}

    def choose(self, asker: FreeSlot) -> AnyRow | None:
        for equals in self._in_order(asker):
            heads = [head for line in equals if (head := self._head(line, asker))]
            if heads:
                return self._take(min(heads, key=lambda head: head.number), asker)
        return None

    def save(self) -> None:
        for team, at in self._served_now.items():
            if not self._db.execute(_SERVE, {"team": team, "served_ns": at}).rowcount:
                self._db.execute(insert(teams), {"name": team, "served_ns": at})

    def _in_order(self, asker: FreeSlot) -> Iterator[Iterator[Line]]:
        def place(line: Line) -> tuple[int, int, int, str, int]:
            turn = self._turn(line.team, asker) if self._is_contested else (0, 0)
            return _TIERS[line.priority], *turn, line.team, line.priority

        def is_fit(line: Line) -> bool:
            wanted, own = line.hardware, asker.hardware
            return line.priority <= asker.lowest and (
                not wanted or not own or suits(own, wanted, self._known)
            )

        return (equals for _, equals in groupby(sorted(filter(is_fit, self._lines), key=place), place))

    def _turn(self, team: str, asker: FreeSlot) -> tuple[int, int]:
        return self._load[team, asker.hardware], self._served_now.get(team) or self._served.get(team, 0)

    def _head(self, line: Line, asker: FreeSlot) -> AnyRow | None:
        """A worker gets one job at a time that has outlived a worker, so the next death says which it was."""
        head = self._first(line, is_clean=False)
        if head and head.losses and asker.hardware and asker.holder in self._with_suspects:
            return self._first(line, is_clean=True)
        return head

    def _first(self, line: Line, *, is_clean: bool) -> AnyRow | None:
        if (line, is_clean) not in self._fronts:
            found = self._db.execute(
                _CLEAN_FRONT if is_clean else _FRONT, {"line": line.text, "count": self._depth}
            )
            self._fronts[line, is_clean] = deque(found)
        rows = self._fronts[line, is_clean]
        while rows and rows[0].number in self._taken:
            rows.popleft()
        return rows[0] if rows else None

    def _take(self, row: AnyRow, asker: FreeSlot) -> AnyRow:
        line = lanes.line_of(row.line)
        self._taken.add(row.number)
        if row.losses:
            self._with_suspects.add(asker.holder)
        if line.priority is not Priority.RESCORE:
            self._served_now[line.team] = time.time_ns()
            if self._is_contested and asker.hardware:
                self._load[line.team, asker.hardware] += 1
        return row

    @cached_property
    def _load(self) -> Counter[tuple[str, str | None]]:
        load = Counter[tuple[str, str | None]]()
        for text, hardware, count in self._db.execute(_LOAD):
            if (line := lanes.line_of(text)).priority is not Priority.RESCORE:
                load[line.team, hardware] += count
        return load

    @cached_property
    def _served(self) -> dict[str, int]:
        rows = self._db.execute(_SERVED, {"names": list({line.team for line in self._lines})})
        return {row.name: row.served_ns for row in rows}

    @cached_property
    def _with_suspects(self) -> set[str]:
        return set(self._db.scalars(_WITH_SUSPECTS))
