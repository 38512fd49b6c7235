"""Boards as callers see them. What is read is kept until the problem's revision rises."""

import math
from collections import defaultdict
from collections.abc import Mapping
from statistics import geometric_mean
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, func, select

from kerneljudge._shared.hardware import full_name
from kerneljudge.models.boards import (
    BoardRecord,
    BoardRecords,
    Leaderboard,
    LeaderboardEntry,
    Overall,
    OverallEntry,
)
from kerneljudge_api.boards import standings
from kerneljudge_api.boards.lru import Memo
from kerneljudge_api.boards.ranking import Board, Place, rank
from kerneljudge_api.db.schema import entries, shown

Entry = entries.c

_SHOWN = select(shown.c.version, shown.c.revision).where(shown.c.problem == bindparam("problem"))


class Wanted(NamedTuple):
    problem: str
    current_version: str
    hardware: str | None = None
    version: str | None = None
    offset: int = 0
    limit: int = 100


class Views:
    def __init__(self) -> None:
        self._rows = Memo(200_000)

    def leaderboard(self, db: Connection, wanted: Wanted) -> Leaderboard:
        version, revision = self._state(db, wanted)
        sizes = self._sizes(db, wanted.problem, revision)
        available = _largest_first(sizes.get(version, {}))
        hardware = _chosen(wanted.hardware, available)
        total = sizes.get(version, {}).get(hardware or "", 0)
        board = Board(wanted.problem, version, hardware or "")
        places = rank(standings.top_of(db, board, min(wanted.offset + wanted.limit, total)))
        return Leaderboard(
            problem=wanted.problem,
            problem_version=version,
            hardware=hardware,
            available_hardware=available,
            entries=list(map(_entry, places[wanted.offset :])),
            total=total,
            outdated=version != wanted.current_version,
            available_versions=sorted(sizes),
        )

    def records(self, db: Connection, wanted: Wanted) -> BoardRecords:
        board = self.leaderboard(db, wanted._replace(offset=0, limit=0))
        records: list[BoardRecord] = []
        for found in standings.history_of(
            db, Board(board.problem, board.problem_version, board.hardware or "")
        ):
            if not records or found.speedup > records[-1].speedup:
                records.append(BoardRecord(**found._asdict(), at=found.finished_at))
        return BoardRecords(**board.model_dump(), records=records)

    def overall(
        self, db: Connection, problems: Mapping[str, str], hardware: str | None, page: slice
    ) -> Overall:
        boards: dict[str, list[tuple[Board, int]]] = defaultdict(list)
        sizes: dict[str, int] = defaultdict(int)
        for row in db.execute(select(shown)).all():
            own = self._sizes(db, row.problem, row.revision) if row.problem in problems else {}
            for name, size in own.get(row.version, {}).items():
                boards[name].append((Board(row.problem, row.version, name), row.revision))
                sizes[name] += size
        available = _largest_first(sizes)
        hardware = _chosen(hardware, available)
        counted = [self._places(db, *board) for board in boards.get(hardware or "", [])]
        table = _overall_entries(counted)
        return Overall(
            hardware=hardware,
            available_hardware=available,
            problems=len(counted),
            total=len(table),
            entries=table[page],
        )

    def _state(self, db: Connection, wanted: Wanted) -> tuple[str, int]:
        version, revision = db.execute(_SHOWN, {"problem": wanted.problem}).first() or (
            wanted.current_version,
            0,
        )
        return wanted.version or version, revision

    def _places(self, db: Connection, board: Board, revision: int) -> list[Place]:
        return self._rows.get(board, revision, lambda: rank(standings.best_on(db, board)), len)

    def _sizes(self, db: Connection, problem: str, revision: int) -> dict[str, dict[str, int]]:
        """The number of entries, by version and hardware."""

        def count() -> dict[str, dict[str, int]]:
            sizes: dict[str, dict[str, int]] = {}
            board = Entry.problem_version, Entry.hardware
            query = select(*board, func.count()).where(Entry.problem == problem, Entry.is_best)
            for version, hardware, size in db.execute(query.group_by(*board)):
                sizes.setdefault(version, {})[hardware] = size
            return sizes

        return self._rows.get(problem, revision, count, len)


def _largest_first(sizes: Mapping[str, int]) -> list[str]:
    return sorted(sizes, key=lambda name: (-sizes[name], name))


def _chosen(wanted: str | None, available: list[str]) -> str | None:
    return full_name(wanted, available) if wanted else next(iter(available), None)


def _entry(place: Place) -> LeaderboardEntry:
    standing = place.standing
    return LeaderboardEntry(
        rank=place.rank, speedup_interval=(standing.low, standing.high), **standing._asdict()
    )


def _overall_entries(boards: list[list[Place]]) -> list[OverallEntry]:
    own: dict[str, list[tuple[float, Place]]] = defaultdict(list)
    for places in boards:
        for place in places:
            own[place.standing.submitter].append((place.head.speedup / places[0].head.speedup, place))
    points = {name: round(math.fsum(share for share, _ in found), 6) for name, found in own.items()}
    table: list[OverallEntry] = []
    for name in sorted(own, key=lambda name: (-points[name], name)):
        table.append(
            OverallEntry(
                rank=table[-1].rank if table and table[-1].points == points[name] else len(table) + 1,
                submitter=name,
                points=points[name],
                problems=len(own[name]),
                first_places=sum(place.rank == 1 for _, place in own[name]),
                speedup=geometric_mean(place.standing.speedup for _, place in own[name]),
            )
        )
    return table
