"""Finding, listing and describing the stored problems, as far as the caller may see them.

A row here is one of the `problems` table.
"""

import threading
from collections.abc import Sequence
from datetime import datetime

from cachetools import LRUCache, cached
from sqlalchemy import ColumnElement, Connection, bindparam, func, select

from kerneljudge.models.problems import (
    ProblemDetail,
    ProblemList,
    ProblemState,
    ProblemSummary,
    ProblemVersion,
)
from kerneljudge_api.boards import views
from kerneljudge_api.db.schema import entries, problem_texts, problem_versions, problems
from kerneljudge_api.db.transactions import AnyRow, now
from kerneljudge_api.exceptions import NotFound
from kerneljudge_problems.catalogue import UnknownProblem, detail_of, natural_order
from kerneljudge_problems.parser import ProblemFile, read_problem

P, V = problems.c, problem_versions.c

_SELECT_BY_NAME = select(problems).where(P.name == bindparam("name"))
_NEIGHBOURS = 15
_MAX_PARSED_CHARS = 256 << 20
_MAX_SEARCH_WORDS = 10


def find(db: Connection, name: str) -> AnyRow | None:
    return db.execute(_SELECT_BY_NAME, {"name": name}).first() if name.isprintable() else None


def state_of(row: AnyRow, at: datetime | None = None) -> ProblemState:
    """Returns the problem's state at that time, by default now."""
    at = at or now()
    if row.version is None:
        return ProblemState.DRAFT if row.draft_version else ProblemState.RETIRED
    if row.opens_at and at < row.opens_at:
        return ProblemState.SCHEDULED
    return ProblemState.CLOSED if row.closes_at and at >= row.closes_at else ProblemState.OPEN


def is_public(row: AnyRow, at: datetime | None = None) -> bool:
    """Whether users who are not maintainers can read the problem and submit to it."""
    return state_of(row, at) in (ProblemState.OPEN, ProblemState.CLOSED)


def is_available(row: AnyRow, at: datetime | None = None, *, is_maintainer: bool) -> bool:
    """Whether the caller can read the problem and submit to it."""
    return state_of(row, at) is not ProblemState.RETIRED if is_maintainer else is_public(row, at)


def get(db: Connection, name: str, *, is_maintainer: bool, or_retired: bool = False) -> AnyRow:
    """Returns a problem that is available to the caller, or raises `UnknownProblem`.

    `or_retired` is for leaderboards, which remain when their problem is retired.
    """
    row = find(db, name)
    if row is None or not (is_available(row, is_maintainer=is_maintainer) or (or_retired and row.retired_at)):
        raise unavailable(name, row, similar_names(db, name, is_maintainer=is_maintainer))
    return row


def unavailable(name: str, row: AnyRow | None, similar: Sequence[str]) -> UnknownProblem:
    """Returns the error for a problem that the caller cannot use. A draft gets that of an unknown name."""
    if row is not None and state_of(row) is ProblemState.SCHEDULED:
        return UnknownProblem(f"The problem {name!r} opens at {row.opens_at:%Y-%m-%d %H:%M:%S} UTC.")
    if row is not None and row.retired_at:
        return UnknownProblem(f"The problem {name!r} was retired on {row.retired_at:%Y-%m-%d}.")
    return UnknownProblem.named(name, similar)


def similar_names(db: Connection, name: str, *, is_maintainer: bool) -> list[str]:
    """Returns the names that begin or end most like this one. Two indexes keep the cost constant."""
    typed, names = "".join(filter(str.isprintable, name[:200])), set[str]()
    available = select(P.name).where(_is_available(is_maintainer=is_maintainer)).limit(_NEIGHBOURS)
    for column, key in sort_keys(typed).items():
        names.update(db.scalars(available.where(P[column] >= key).order_by(P[column])))
        names.update(db.scalars(available.where(P[column] < key).order_by(P[column].desc())))
    return sorted(names)


def sort_keys(name: str) -> dict[str, str]:
    """Returns the values of the columns by which problems are ordered."""
    return {"sort_key": natural_order(name.lower()), "reversed_name": name.lower()[::-1]}


def page(db: Connection, search: str, offset: int, limit: int, *, is_maintainer: bool) -> ProblemList:
    """Returns available problems in natural order: those with every word of `search` in name or summary."""
    query = select(problems).where(_is_available(is_maintainer=is_maintainer))
    for word in search.lower().split()[:_MAX_SEARCH_WORDS]:
        in_name = P.reversed_name.contains(word[::-1], autoescape=True)
        query = query.where(in_name | func.lower(P.summary).contains(word, autoescape=True))
    rows = db.execute(query.order_by(P.sort_key, P.name).offset(offset).limit(limit + 1)).all()
    items = [as_summary(row, is_maintainer=is_maintainer) for row in rows[:limit]]
    return ProblemList(items=items, has_more=len(rows) > limit)


def as_summary(row: AnyRow, *, is_maintainer: bool) -> ProblemSummary:
    shown = {"version": default_version(row), "draft_version": row.draft_version if is_maintainer else None}
    return ProblemSummary.model_validate(row._asdict() | shown | {"state": state_of(row)})


def default_version(row: AnyRow) -> str:
    """Returns the version that a request gets if it names none. It is empty for a retired problem."""
    return str(row.version or row.draft_version or "")


def detail(
    db: Connection, name: str, version: str | None, hardware: Sequence[str], *, is_maintainer: bool
) -> ProblemDetail:
    """Returns that version of the problem, by default its current one."""
    row = get(db, name, is_maintainer=is_maintainer)
    known = versions(db, row, is_maintainer=is_maintainer)
    if version and version not in (one.version for one in known):
        raise no_such_version(name, version)
    found = detail_of(name, parsed(db, name, version or default_version(row)), hardware)
    of_text = {"name", "version", "summary", "entry"}
    status = as_summary(row, is_maintainer=is_maintainer).model_dump(exclude=of_text)
    return found.model_copy(update={**status, "versions": known})


def versions(db: Connection, row: AnyRow, *, is_maintainer: bool) -> list[ProblemVersion]:
    """Returns the problem's versions that the caller may see, the oldest first."""
    query = select(problem_versions).where(V.problem == row.name).order_by(V.created_at, V.version)
    return [
        ProblemVersion(**found._asdict())
        for found in db.execute(query)
        if is_maintainer or found.was_public or (found.version == row.version and is_public(row))
    ]


def has_version(db: Connection, row: AnyRow, version: str, *, is_maintainer: bool) -> bool:
    """Whether the problem has had that version, and the caller may see it."""
    return any(one.version == version for one in versions(db, row, is_maintainer=is_maintainer))


def get_version(db: Connection, row: AnyRow, version: str, *, is_maintainer: bool) -> ProblemFile:
    """Returns that version of the problem. Raises if the caller may not see it, or its text is not stored."""
    if not has_version(db, row, version, is_maintainer=is_maintainer):
        raise no_such_version(row.name, version)
    return parsed(db, row.name, version)


def check_board_version(db: Connection, row: AnyRow, version: str, *, is_maintainer: bool) -> None:
    """Raises unless the version has a leaderboard, or is one that the caller may see."""
    on_a_board = select(entries.c.evaluation).where(
        entries.c.problem == row.name, entries.c.problem_version == version
    )
    is_known = has_version(db, row, version, is_maintainer=is_maintainer)
    if not is_known and db.scalar(on_a_board.limit(1)) is None:
        raise no_such_version(row.name, version)


def no_such_version(name: str, version: str) -> NotFound:
    return NotFound(f"The problem {name!r} has no version {version[:64]!r}.")


def source_of(db: Connection, version: str) -> str | None:
    """Returns a version's text. The first schema did not store texts, so the oldest versions may lack one."""
    source: str | None = db.scalar(select(problem_texts.c.source).where(problem_texts.c.version == version))
    return source


@cached(
    LRUCache(_MAX_PARSED_CHARS, lambda problem: len(problem.source) + 10_000),
    key=lambda db, name, version: version,  # A version is a hash of the text, so an entry is never stale.
    lock=threading.Lock(),
)
def parsed(db: Connection, name: str, version: str) -> ProblemFile:
    """Returns that version of a problem."""
    if (source := source_of(db, version)) is None:
        raise NotFound(f"The text of version {version} of {name!r} is not stored.")
    return read_problem(source, name)


def _is_available(*, is_maintainer: bool) -> ColumnElement[bool]:
    """Returns `is_available` as a condition on the table."""
    if is_maintainer:
        return P.version.is_not(None) | P.draft_version.is_not(None)
    return views.is_public()
