"""The dated list of what has changed a problem's leaderboards, other than new entries."""

from sqlalchemy import Connection, insert, select

from kerneljudge.models.boards import BoardChange, BoardChangeKind
from kerneljudge_api.db.schema import board_changes
from kerneljudge_api.db.transactions import Transaction, now

_MAX_LISTED = 200


def add(tx: Transaction, problem: str, kind: BoardChangeKind, reason: str = "", **details: str) -> None:
    """Records a change. `details` are the other fields of `BoardChange`.

    The caller must also change the boards' revision, or the catalogue's, so that caches are invalidated.
    """
    tx.db.execute(
        insert(board_changes).values(problem=problem, at=now(), kind=kind, reason=reason, **details)
    )


def latest(db: Connection, problem: str) -> list[BoardChange]:
    query = select(board_changes).where(board_changes.c.problem == problem)
    rows = db.execute(query.order_by(board_changes.c.number.desc()).limit(_MAX_LISTED))
    return [BoardChange(**row._asdict()) for row in rows]
