"""Ranking: each submitter's best, among results of one version of a problem on one hardware."""

from sqlalchemy import ColumnElement, Connection, Engine, func, select

from kerneljudge.boards import Leaderboard, LeaderboardEntry
from kerneljudge.hardware import find_hardware
from kerneljudge_api.schema import SubmissionRow as Row

# Scores can saturate, and the speed-up then decides. Of two equal results, the earlier ranks higher.
_BEST_FIRST = (Row.score.desc(), Row.speedup.desc(), Row.created_at)


def read_leaderboard(
    engine: Engine, problem: str, version: str, wanted: str | None, limit: int
) -> Leaderboard:
    comparable = (Row.problem == problem) & (Row.problem_version == version) & Row.ranked
    with engine.connect() as connection:
        by_size = select(Row.hardware).where(comparable).group_by(Row.hardware)
        by_size = by_size.order_by(func.count(Row.submitter.distinct()).desc(), Row.hardware)
        available = [str(name) for name in connection.scalars(by_size)]
        hardware = (find_hardware(wanted, available) or wanted) if wanted else next(iter(available), None)
        entries = _entries(connection, comparable & (Row.hardware == hardware), limit)
    return Leaderboard(
        problem=problem,
        problem_version=version,
        hardware=hardware,
        available_hardware=available,
        entries=entries,
    )


def _entries(connection: Connection, on_board: ColumnElement[bool], limit: int) -> list[LeaderboardEntry]:
    place = func.row_number().over(partition_by=Row.submitter, order_by=_BEST_FIRST)
    own = select(Row.id, place.label("place")).where(on_board).subquery()
    best = select(Row.id, Row.submitter, Row.created_at, Row.result).join(own, own.c.id == Row.id)
    rows = connection.execute(best.where(own.c.place == 1).order_by(*_BEST_FIRST).limit(limit))
    return [
        LeaderboardEntry(
            rank=rank,
            submitter=row.submitter,
            submission_id=row.id,
            score=row.result["score"],
            speedup=row.result["speedup"],
            time_us=row.result["time_us"],
            timing_verified=bool(row.result["timing_verified"]),
            submitted_at=row.created_at,
        )
        for rank, row in enumerate(rows, 1)
    ]
