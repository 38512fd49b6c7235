"""The queue is many lines, each first come, first served. `rota` chooses among them."""

import json
from functools import lru_cache
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, func, select

from kerneljudge.models.evaluations import Priority
from kerneljudge.models.submissions import Status
from kerneljudge_api.db.schema import evaluations

E = evaluations.c

QUEUED = E.status == Status.QUEUED

# One step in the index for each line, where DISTINCT would read the whole queue.
_STEPS = select(func.min(E.line).label("line")).where(QUEUED).cte("steps", recursive=True)
_NEXT = select(func.min(E.line)).where(QUEUED, E.line > _STEPS.c.line).correlate(_STEPS).scalar_subquery()
_STEPS = _STEPS.union_all(select(_NEXT).where(_STEPS.c.line.is_not(None)))
_WAITING = select(_STEPS.c.line).where(_STEPS.c.line.is_not(None))
_SIZE = select(func.count()).where(QUEUED, E.line == bindparam("line"))


class Account(NamedTuple):
    """Whose share and whose quota an evaluation uses."""

    team: str = ""
    key: int | None = None


NOBODY = Account()


class Line(NamedTuple):
    team: str
    key: int | None
    priority: Priority
    hardware: str | None

    @property
    def text(self) -> str:
        """As the column has it."""
        return json.dumps(self, ensure_ascii=False, separators=(",", ":"))

    @property
    def account(self) -> Account:
        return Account(self.team, self.key)


@lru_cache(maxsize=65536)
def line_of(text: str) -> Line:
    team, key, priority, hardware = json.loads(text)
    return Line(team, key, Priority(priority), hardware)


def account_of(text: str | None) -> Account:
    """An evaluation that ended before there were lines has none."""
    return line_of(text).account if text else NOBODY


def waiting(db: Connection) -> list[Line]:
    """Those that are not empty."""
    return list(map(line_of, db.scalars(_WAITING)))


def size(db: Connection, line: Line) -> int:
    return db.scalar(_SIZE, {"line": line.text}) or 0
