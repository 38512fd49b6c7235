"""Preventing overturned results from being served again from a worker's cache.

Each host has its own cache of results, and does not learn what other hosts or maintainers have found since.
So when a cached result arrives, the API checks whether the evaluation that it repeats still stands.
"""

import json

from sqlalchemy import Connection, select, update

from kerneljudge.models.results import Result
from kerneljudge_api.db.schema import evaluations, submissions

E, S = evaluations.c, submissions.c


def overturn(db: Connection, evaluation: int) -> None:
    """Marks the evaluation as overturned or, if its result was cached, the one that it repeats.

    The mark is never removed: at worst it costs a cache miss.
    """
    row = db.execute(select(E.id, E.result).where(E.number == evaluation)).one()
    origin = json.loads(row.result).get("cached_from") or row.id
    db.execute(update(evaluations).where(E.id == origin).values(is_overturned=True))


def repeats_overturned(db: Connection, result: Result) -> bool:
    """Whether the result is a cached copy of an evaluation that is overturned or is not current.

    A replay, or part of an unpublished re-score, is not current.
    """
    if not result.cached:
        return False
    query = select(E.number, E.is_overturned, S.evaluation).join_from(
        evaluations, submissions, S.number == E.submission
    )
    origin = db.execute(query.where(E.id == result.cached_from)).first()  # None if another service judged it.
    return origin is not None and bool(origin.is_overturned or origin.evaluation not in (None, origin.number))
