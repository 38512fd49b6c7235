"""Reading evaluations, and a submission's history of evaluations and rulings."""

from sqlalchemy import Connection, select

from kerneljudge.models.evaluations import Evaluation, Ruling, SubmissionHistory
from kerneljudge.models.results import Result
from kerneljudge.models.submissions import Status
from kerneljudge_api.db.schema import WAITING, evaluations, rescores, rulings, submissions
from kerneljudge_api.db.transactions import AnyRow, get_by_id

E, S = evaluations.c, submissions.c

_EVALUATIONS = (
    select(evaluations, S.id.label("submission_id"), S.evaluation, rescores.c.id.label("rescore_id"))
    .join_from(evaluations, submissions, S.number == E.submission)
    .outerjoin(rescores, rescores.c.number == E.rescore)
)


def get_evaluation(db: Connection, evaluation_id: str) -> Evaluation:
    number = get_by_id(db, evaluations, evaluation_id).number
    return _as_evaluation(db.execute(_EVALUATIONS.where(E.number == number)).one())


def of_submission(db: Connection, submission_id: str) -> SubmissionHistory:
    """Returns all of the submission's evaluations and rulings, the oldest first."""
    number = get_by_id(db, submissions, submission_id).number
    judged = db.execute(_EVALUATIONS.where(E.submission == number).order_by(E.number)).all()
    ruled = db.execute(select(rulings).where(rulings.c.submission == number).order_by(rulings.c.number))
    return SubmissionHistory(
        evaluations=list(map(_as_evaluation, judged)), rulings=[Ruling(**row._asdict()) for row in ruled]
    )


def _as_evaluation(row: AnyRow) -> Evaluation:
    result = Result.model_validate_json(row.result) if row.result else None
    status = Status.QUEUED if row.status == WAITING else row.status
    return Evaluation(
        **{**row._asdict(), "result": result, "status": status}, is_current=row.number == row.evaluation
    )
