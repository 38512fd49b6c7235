"""The public view of a submission: what anybody may see of somebody else's.

Each function builds a new object from an allow-list of fields. So a field that is added to a model is
withheld until it is listed here.
"""

from typing import TypeVar

from pydantic import BaseModel

from kerneljudge.models.batches import BatchItem
from kerneljudge.models.evaluations import Evaluation
from kerneljudge.models.results import Result
from kerneljudge.models.submissions import Submission

M = TypeVar("M", bound=BaseModel)

WITHHELD = "This is shown only to its submitter, and to those who may see the source."

_PUBLIC_FIELDS: dict[type[BaseModel], list[str]] = {
    Submission: (
        "id status problem submitter created_at finished_at queue_position disqualified unranked"
    ).split(),
    Evaluation: "id submission_id purpose status rescore_id is_current created_at finished_at".split(),
    Result: (
        "verdict score score_unbounded speedup time_us baseline_us timing_verified ranked environment"
    ).split(),
    BatchItem: ["position"],
}


def public_submission(submission: Submission) -> Submission:
    return _public_copy(Submission, submission, tags=[], result=_public_result(submission.result, submission))


def public_evaluation(evaluation: Evaluation, submission: Submission) -> Evaluation:
    return _public_copy(Evaluation, evaluation, result=_public_result(evaluation.result, submission))


def public_rejection(item: BatchItem) -> BatchItem:
    """Returns a rejected batch item without the reason, which can quote its request."""
    return _public_copy(BatchItem, item, error=WITHHELD)


def _public_result(result: Result | None, submission: Submission) -> Result | None:
    if result is None:
        return None
    # If the request brought its own reference, the version is a hash of that private text.
    version = None if submission.problem is None else result.problem_version
    return _public_copy(Result, result, message=WITHHELD, problem_version=version)


def _public_copy(model: type[M], original: M, **overrides: object) -> M:
    return model(**{name: getattr(original, name) for name in _PUBLIC_FIELDS[model]}, **overrides)
