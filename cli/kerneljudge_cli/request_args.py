"""Turning the arguments that name a problem and a submission into a request."""

from pathlib import Path
from typing import Any

from pydantic import ValidationError

from kerneljudge import KernelJudgeError, SubmissionRequest
from kerneljudge._shared.files import read_source
from kerneljudge.models.submissions import describe_invalid
from kerneljudge_problems.catalogue import example
from kerneljudge_problems.parser import declares_problem

_EXAMPLE_PREFIX = "example:"


def is_file(problem: str) -> bool:
    """Returns whether the argument is a file's path and not a problem's name, which may have slashes too."""
    is_path = problem.startswith(("/", ".")) or ("/" in problem and Path(problem).is_file())
    return is_path or problem.endswith(".py")


def problem_fields(problem: str) -> dict[str, str]:
    """Returns the request field for a problem argument: `problem` for a name, or `reference` for a file."""
    if not is_file(problem):
        return {"problem": problem}
    if declares_problem(text := read_source(Path(problem))):
        raise KernelJudgeError(
            f"{problem} declares a PROBLEM. Serve its folder with --problems and send its name."
        )
    return {"reference": text}


def check_not_an_input(output: Path | None, *inputs: str) -> None:
    """Raises if `output` is the same file as one of the inputs."""
    if output and output.exists() and any(Path(one).exists() and output.samefile(one) for one in inputs):
        raise KernelJudgeError(f"{output} is an input, and would be overwritten.")


def read_submission(problem: str, file: str) -> str:
    """Returns the text of a submission's file, or of the bundled example that `example:NAME` names."""
    return (
        example(problem, file.removeprefix(_EXAMPLE_PREFIX))
        if file.startswith(_EXAMPLE_PREFIX)
        else read_source(Path(file))
    )


def make_request(**fields: Any) -> SubmissionRequest:
    """Returns a validated request. A field that is None keeps its default."""
    try:
        return SubmissionRequest(**{name: value for name, value in fields.items() if value is not None})
    except ValidationError as error:
        raise KernelJudgeError(describe_invalid(error.errors())) from error
