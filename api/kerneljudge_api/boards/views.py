"""Building the leaderboards, records and overall table that callers see from the stored entries."""

import contextlib
import math
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sized
from itertools import takewhile
from statistics import geometric_mean
from typing import Any, NamedTuple, TypeVar, cast

from cachetools import LRUCache
from sqlalchemy import ColumnElement, Connection, bindparam, func, select

from kerneljudge._shared.hardware import full_name
from kerneljudge.models.boards import (
    BoardRecord,
    BoardRecords,
    Leaderboard,
    LeaderboardEntry,
    Overall,
    OverallEntry,
)
from kerneljudge_api.boards import changes, standings
from kerneljudge_api.boards.ranking import Board, RankedStanding, rank
from kerneljudge_api.db.schema import entries, problems, shown
from kerneljudge_api.db.transactions import now

T = TypeVar("T", bound=Sized)

Entry = entries.c

_MAX_CACHED_ROWS = 200_000
_SHOWN_VERSION = select(shown.c.version, shown.c.revision).where(shown.c.problem == bindparam("problem"))


def is_public() -> ColumnElement[bool]:
    """Returns the condition that a problem is open or closed now, so that all users see it."""
    return problems.c.version.is_not(None) & (problems.c.opens_at.is_(None) | (problems.c.opens_at <= now()))


class BoardQuery(NamedTuple):
    """A caller's request for one page of a problem's leaderboard."""

    problem: str
    current_version: str
    """The problem's current version, or "" if it is retired. A board of any other is marked as outdated."""
    hardware: str | None = None
    """Words of the hardware's name. None chooses the hardware with the most entries."""
    version: str | None = None
    """The problem version. None chooses the one that is shown by default."""
    offset: int = 0
    limit: int = 100


class BoardViews:
    """Reads boards. What is slow to compute is cached until the revision of the problem's boards rises."""

    def __init__(self) -> None:
        self._cache = LRUCache[Board | str, tuple[int, Any]](_MAX_CACHED_ROWS, _count_rows)
        self._lock = threading.Lock()  # Several reader threads share the cache.

    def leaderboard(self, db: Connection, query: BoardQuery) -> Leaderboard:
        version, revision = self._version_and_revision(db, query)
        sizes = self._board_sizes(db, query.problem, revision)
        available = _largest_first(sizes.get(version, {}))
        hardware = _choose_hardware(query.hardware, available)
        total = sizes.get(version, {}).get(hardware or "", 0)
        board = Board(query.problem, version, hardware or "")
        count = min(query.offset + query.limit, total)
        page = rank(standings.top_of(db, board, count))[query.offset :]
        stale = standings.stale_among_top(db, board, count)
        return Leaderboard(
            problem=query.problem,
            problem_version=version,
            hardware=hardware,
            available_hardware=available,
            entries=[_as_entry(ranked, is_stale=ranked.standing.evaluation in stale) for ranked in page],
            total=total,
            outdated=query.current_version not in (version, ""),
            available_versions=sorted(sizes),
        )

    def records(self, db: Connection, query: BoardQuery) -> BoardRecords:
        """Returns each result that was the board's best when it finished, the oldest first."""
        board = self.leaderboard(db, query._replace(offset=0, limit=0))
        records: list[BoardRecord] = []
        identity = Board(board.problem, board.problem_version, board.hardware or "")
        for found in standings.history_of(db, identity):
            if not records or found.speedup > records[-1].speedup:
                records.append(BoardRecord(**found._asdict(), at=found.finished_at))
        return BoardRecords(**board.model_dump(), records=records, changes=changes.latest(db, query.problem))

    def ranking(self, db: Connection, board: Board) -> list[RankedStanding]:
        """Returns all of the board's entries, the best first."""
        _, revision = self._version_and_revision(db, BoardQuery(board.problem, board.problem_version))
        return self._ranking(db, board, revision)

    def leaders(self, db: Connection, board: Leaderboard) -> list[str]:
        """Returns the names of all who share first place on the board."""
        if not board.entries or board.hardware is None:
            return []
        ranking = self.ranking(db, Board(board.problem, board.problem_version, board.hardware))
        return [ranked.standing.submitter for ranked in takewhile(lambda ranked: ranked.rank == 1, ranking)]

    def overall(self, db: Connection, hardware: str | None, page: slice) -> Overall:
        """Returns a page of the table across the open and the closed problems, on one hardware."""
        boards: dict[str, list[tuple[Board, int]]] = defaultdict(list)
        sizes: dict[str, int] = defaultdict(int)
        for row in db.execute(
            select(shown).join(problems, problems.c.name == shown.c.problem).where(is_public())
        ).all():
            by_version = self._board_sizes(db, row.problem, row.revision)
            for name, size in by_version.get(row.version, {}).items():
                boards[name].append((Board(row.problem, row.version, name), row.revision))
                sizes[name] += size
        available = _largest_first(sizes)
        hardware = _choose_hardware(hardware, available)
        counted = [self._ranking(db, *board) for board in boards.get(hardware or "", [])]
        table = _overall_entries(counted)
        return Overall(
            hardware=hardware,
            available_hardware=available,
            problems=len(counted),
            total=len(table),
            entries=table[page],
        )

    def _version_and_revision(self, db: Connection, query: BoardQuery) -> tuple[str, int]:
        row = db.execute(_SHOWN_VERSION, {"problem": query.problem}).first()
        version, revision = row or (query.current_version, 0)
        return query.version or version, revision

    def _ranking(self, db: Connection, board: Board, revision: int) -> list[RankedStanding]:
        return self._cached(board, revision, lambda: rank(standings.best_on(db, board)))

    def _board_sizes(self, db: Connection, problem: str, revision: int) -> dict[str, dict[str, int]]:
        """Returns the number of entries on each of the problem's boards, by version and hardware."""

        def count() -> dict[str, dict[str, int]]:
            sizes: dict[str, dict[str, int]] = {}
            board = Entry.problem_version, Entry.hardware
            statement = select(*board, func.count()).where(Entry.problem == problem, Entry.is_best)
            for version, hardware, size in db.execute(statement.group_by(*board)):
                sizes.setdefault(version, {})[hardware] = size
            return sizes

        return self._cached(problem, revision, count)

    def _cached(self, key: Board | str, revision: int, compute: Callable[[], T]) -> T:
        """Returns `compute()`, or its cached value if that is of the same revision."""
        with self._lock:
            cached = self._cache.get(key)
        if cached is not None and cached[0] == revision:
            return cast(T, cached[1])
        value = compute()
        with self._lock, contextlib.suppress(ValueError):  # Raised if it is larger than the whole cache.
            self._cache[key] = revision, value
        return value


def _count_rows(cached: tuple[int, Sized]) -> int:
    return len(cached[1]) + 1


def _largest_first(sizes: Mapping[str, int]) -> list[str]:
    return sorted(sizes, key=lambda name: (-sizes[name], name))


def _choose_hardware(words: str | None, available: list[str]) -> str | None:
    return full_name(words, available) if words else next(iter(available), None)


def _as_entry(ranked: RankedStanding, *, is_stale: bool) -> LeaderboardEntry:
    standing = ranked.standing
    return LeaderboardEntry(
        rank=ranked.rank,
        speedup_interval=(standing.low, standing.high),
        awaits_rescore=is_stale,
        **standing._asdict(),
    )


def _overall_entries(boards: list[list[RankedStanding]]) -> list[OverallEntry]:
    """Ranks submitters by points. Each board gives a submitter its speed-up as a share of the leader's."""
    by_submitter: dict[str, list[tuple[float, RankedStanding]]] = defaultdict(list)
    for ranking in boards:
        for ranked in ranking:
            share = ranked.head.speedup / ranking[0].head.speedup
            by_submitter[ranked.standing.submitter].append((share, ranked))
    points = {name: round(math.fsum(share for share, _ in found), 6) for name, found in by_submitter.items()}
    table: list[OverallEntry] = []
    for name in sorted(by_submitter, key=lambda name: (-points[name], name)):
        table.append(
            OverallEntry(
                rank=table[-1].rank if table and table[-1].points == points[name] else len(table) + 1,
                submitter=name,
                points=points[name],
                problems=len(by_submitter[name]),
                first_places=sum(ranked.rank == 1 for _, ranked in by_submitter[name]),
                speedup=geometric_mean(ranked.standing.speedup for _, ranked in by_submitter[name]),
            )
        )
    return table
