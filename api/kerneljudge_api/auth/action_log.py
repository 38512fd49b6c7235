"""Reading the log of what maintainers have done. `Transaction.log_action` writes it."""

from sqlalchemy import Connection, select

from kerneljudge.models.keys import Action, ActionPage
from kerneljudge_api.db.schema import actions


def page(db: Connection, cursor: int | None, limit: int) -> ActionPage:
    """Returns the actions from before `cursor`, or else the latest ones, the newest first."""
    query = select(actions).order_by(actions.c.number.desc()).limit(limit + 1)
    rows = db.execute(query if cursor is None else query.where(actions.c.number < cursor)).all()
    next_cursor = rows[limit - 1].number if len(rows) > limit else None
    return ActionPage(items=[Action(**row._asdict()) for row in rows[:limit]], next=next_cursor)
