"""What maintainers can do to one submission: disqualify it, reinstate it, or replay an evaluation of it."""

import hashlib

from sqlalchemy import Connection, insert, select, update

from kerneljudge.models.evaluations import Priority, Purpose
from kerneljudge.models.results import Result
from kerneljudge.models.submissions import Status
from kerneljudge_api.boards import standings
from kerneljudge_api.db.schema import evaluations, rulings, submissions
from kerneljudge_api.db.transactions import AnyRow, Transaction, get_by_id, new_id, now
from kerneljudge_api.exceptions import Conflict
from kerneljudge_api.queue import jobs
from kerneljudge_api.submissions import result_cache

E, S = evaluations.c, submissions.c


def add_ruling(tx: Transaction, submission_id: str, reason: str, *, disqualifies: bool) -> None:
    """Disqualifies or reinstates a submission.

    Its result is unchanged, and repeating a ruling does nothing.
    """
    row = get_by_id(tx.db, submissions, submission_id)
    if row.status != Status.DONE:
        raise Conflict(f"The submission is {row.status}. Only one that is done can be ruled on.")
    if (disqualified := reason if disqualifies else None) == row.disqualified:
        return
    action = "disqualified" if disqualifies else "reinstated"
    tx.db.execute(insert(rulings).values(submission=row.number, action=action, reason=reason, at=now()))
    tx.db.execute(update(submissions).where(S.number == row.number).values(disqualified=disqualified))
    if disqualifies:
        result_cache.overturn(tx.db, row.evaluation)
    standings.refresh_submission(tx, row.number, row.submitter)
    tx.log_action("disqualify" if disqualifies else "reinstate", submission_id, reason)


def replay(tx: Transaction, evaluation_id: str, idempotency_key: str | None) -> str:
    """Queues an evaluation with the same seed, hardware and problem version, and returns its id.

    A replay never changes the submission's result or a board.
    """
    row = get_by_id(tx.db, evaluations, evaluation_id)
    if row.status != Status.DONE:
        raise Conflict(f"The evaluation is {row.status}. Only one that is done can be replayed.")
    replay_id = hashlib.sha256(f"{row.id} {idempotency_key or new_id()}".encode()).hexdigest()[:24]
    if tx.db.scalar(select(E.number).where(E.id == replay_id)) is None:
        same = {"submission": row.submission, "problem": row.problem, "seed": _seed_of(tx.db, row)}
        wanted = {
            "wanted_hardware": row.hardware or row.wanted_hardware,
            "wanted_version": row.problem_version,
        }
        jobs.enqueue(tx, Purpose.REPLAY, Priority.LIVE, [{"id": replay_id, **same, **wanted}])
        tx.log_action("replay", evaluation_id, f"as {replay_id}")
    return replay_id


def _seed_of(db: Connection, row: AnyRow) -> str:
    """Returns the seed that produced the row's result. For a cached result, that is the original's seed."""
    result = Result.model_validate_json(row.result)
    seed: str | None = (
        db.scalar(select(E.seed).where(E.id == result.cached_from)) if result.cached else row.seed
    )
    if seed is None:
        raise Conflict(
            "That result came from a worker's cache, and the evaluation that it repeats is not stored here. "
            "Re-score the submission, and replay that evaluation."
        )
    return seed
