"""What maintainers do to one submission, and the histories that keep what they did."""

import hashlib

from sqlalchemy import Connection, insert, select, update

from kerneljudge.models.evaluations import Evaluation, Priority, Purpose, Ruling, SubmissionHistory
from kerneljudge.models.keys import Action, ActionPage
from kerneljudge.models.results import Result
from kerneljudge.models.submissions import Status
from kerneljudge_api.boards import standings
from kerneljudge_api.db.schema import actions, evaluations, rescores, rulings, submissions
from kerneljudge_api.db.transactions import AnyRow, Transaction, by_id, new_id, now
from kerneljudge_api.exceptions import Conflict
from kerneljudge_api.queue import jobs
from kerneljudge_api.submissions import overturned

E, S = evaluations.c, submissions.c

_SHOWN = (
    select(evaluations, S.id.label("submission_id"), S.evaluation, rescores.c.id.label("rescore_id"))
    .join_from(evaluations, submissions, S.number == E.submission)
    .outerjoin(rescores, rescores.c.number == E.rescore)
)


def rule(tx: Transaction, submission_id: str, reason: str, *, disqualifies: bool) -> None:
    """Its result stays as it is. Repeating a ruling changes nothing."""
    row = by_id(tx.db, submissions, submission_id)
    if row.status != Status.DONE:
        raise Conflict(f"The submission is {row.status}. Only one that is done can be ruled on.")
    if (mark := reason if disqualifies else None) == row.disqualified:
        return
    action = "disqualified" if disqualifies else "reinstated"
    tx.db.execute(insert(rulings).values(submission=row.number, action=action, reason=reason, at=now()))
    tx.db.execute(update(submissions).where(S.number == row.number).values(disqualified=mark))
    if disqualifies:
        overturned.overturn(tx.db, row.evaluation)
    standings.reconsider(tx, row.number, row.submitter)
    tx.note_action("disqualify" if disqualifies else "reinstate", submission_id, reason)


def replay(tx: Transaction, evaluation_id: str, idempotency_key: str | None) -> str:
    """The id of a new evaluation with the same seed, hardware and version. It never counts."""
    row = by_id(tx.db, evaluations, evaluation_id)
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
        tx.note_action("replay", evaluation_id, f"as {replay_id}")
    return replay_id


def evaluation(db: Connection, evaluation_id: str) -> Evaluation:
    number = by_id(db, evaluations, evaluation_id).number
    return _as_evaluation(db.execute(_SHOWN.where(E.number == number)).one())


def history(db: Connection, submission_id: str) -> SubmissionHistory:
    number = by_id(db, submissions, submission_id).number
    judged = db.execute(_SHOWN.where(E.submission == number).order_by(E.number)).all()
    ruled = db.execute(select(rulings).where(rulings.c.submission == number).order_by(rulings.c.number))
    return SubmissionHistory(
        evaluations=list(map(_as_evaluation, judged)), rulings=[Ruling(**row._asdict()) for row in ruled]
    )


def actions_before(db: Connection, cursor: int | None, limit: int) -> ActionPage:
    query = select(actions).order_by(actions.c.number.desc()).limit(limit + 1)
    rows = db.execute(query if cursor is None else query.where(actions.c.number < cursor)).all()
    following = rows[limit - 1].number if len(rows) > limit else None
    return ActionPage(items=[Action(**row._asdict()) for row in rows[:limit]], next=following)


def _seed_of(db: Connection, row: AnyRow) -> str:
    """A cached result was reached with the seed of the evaluation that it repeats."""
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


def _as_evaluation(row: AnyRow) -> Evaluation:
    result = Result.model_validate_json(row.result) if row.result else None
    return Evaluation(**{**row._asdict(), "result": result}, is_current=row.number == row.evaluation)
