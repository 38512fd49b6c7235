"""What anybody may see of another's submission.

Each function builds a new record from the fields that it lists. So a field that is added to a model later is
withheld, until it is listed here.
"""

from typing import TypeVar

from pydantic import BaseModel

from kerneljudge.models.batches import BatchItem
from kerneljudge.models.evaluations import Evaluation
from kerneljudge.models.results import Result
from kerneljudge.models.submissions import Submission

M = TypeVar("M", bound=BaseModel)

WITHHELD = "This is shown only to its submitter, and to those who may see the source."

_PUBLIC: dict[type[BaseModel], list[str]] = {
    Submission: "id status problem submitter created_at finished_at queue_position disqualified".split(),
    Evaluation: "id submission_id purpose status rescore_id is_current created_at finished_at".split(),
    Result: (
        "verdict score score_unbounded speedup time_us baseline_us timing_verified ranked environment"
    ).split(),
    BatchItem: ["position"],
}


def public_submission(submission: Submission) -> Submission:
    return _public(Submission, submission, tags=[], result=_public_result(submission.result, submission))


def public_evaluation(evaluation: Evaluation, submission: Submission) -> Evaluation:
    return _public(Evaluation, evaluation, result=_public_result(evaluation.result, submission))


def public_rejection(item: BatchItem) -> BatchItem:
    """The reason why a batch's item was rejected can quote its request."""
    return _public(BatchItem, item, error=WITHHELD)


def _public_result(result: Result | None, submission: Submission) -> Result | None:
    if result is None:
        return None
    # The version of a request's own reference is a hash of its text.
    version = None if submission.problem is None else result.problem_version
    return _public(Result, result, message=WITHHELD, problem_version=version)


def _public(model: type[M], record: M, **others: object) -> M:
    return model(**{name: getattr(record, name) for name in _PUBLIC[model]}, **others)
