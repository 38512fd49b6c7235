"""From the arguments that name a problem and a submission to a request."""

from pathlib import Path
from typing import Any

from pydantic import ValidationError

from kerneljudge import KernelJudgeError, SubmissionRequest
from kerneljudge.files import read_source
from kerneljudge.submissions import describe_invalid
from kerneljudge_problems.catalogue import example

_EXAMPLE = "example:"


def is_file(problem: str) -> bool:
    """As opposed to a name, which may have slashes too."""
    is_path = problem.startswith(("/", ".")) or ("/" in problem and Path(problem).is_file())
    return is_path or problem.endswith(".py")


def read_submission(problem: str, file: str) -> str:
    return (
        example(problem, file.removeprefix(_EXAMPLE))
        if file.startswith(_EXAMPLE)
        else read_source(Path(file))
    )


def make_request(**fields: Any) -> SubmissionRequest:
    """A field that is None keeps its default."""
    try:
        return SubmissionRequest(**{name: value for name, value in fields.items() if value is not None})
    except ValidationError as error:
        raise KernelJudgeError(describe_invalid(error.errors())) from error
