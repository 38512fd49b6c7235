"""Places in the queue, as they would be if the teams took turns."""

import time
from collections import Counter

from sqlalchemy import Connection, bindparam, func, select

from kerneljudge.models.evaluations import Priority
from kerneljudge_api.db.schema import evaluations
from kerneljudge_api.queue import lanes
from kerneljudge_api.queue.lanes import QUEUED, Line

E = evaluations.c

_STRETCH = 1024
_END = 2**62
_BETWEEN = select(func.count()).where(
    QUEUED, E.line == bindparam("line"), E.number.between(bindparam("a"), bindparam("b"))
)


class Places:
    """Counting is slow, so all but a long line's last stretch is kept for a second."""

    def __init__(self) -> None:
        self._second = 0
        self._long: dict[tuple[Line, int], int] = {}

    def position(self, db: Connection, own: Line, number: int) -> int:
        """From 1, for a submission's first evaluation."""
        if self._second != (second := int(time.monotonic())):
            self._second, self._long = second, {}
        start, first, ahead, others = number - number % _STRETCH, 0, 0, Counter[str]()
        for line in lanes.waiting(db):
            if line.priority is Priority.CONFIRMATION:
                first += self._before(db, line, _END)
            elif line.team != own.team and line.priority is not Priority.RESCORE:
                others[line.team] += self._before(db, line, _END)
            elif line.team == own.team and line.priority < own.priority:
                ahead += self._before(db, line, _END)
            elif line.team == own.team and line.priority == own.priority:
                ahead += self._before(db, line, start) + _between(db, line, start, number - 1)
        return first + ahead + sum(min(size, ahead) for size in others.values()) + 1

    def _before(self, db: Connection, line: Line, number: int) -> int:
        if (count := self._long.get((line, number))) is None:
            count = _between(db, line, 0, number - 1)
            if count > _STRETCH:
                self._long[line, number] = count
        return count


def _between(db: Connection, line: Line, a: int, b: int) -> int:
    return db.scalar(_BETWEEN, {"line": line.text, "a": a, "b": b}) or 0
