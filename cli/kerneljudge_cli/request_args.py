"""Turning the arguments that name a problem and a submission into a request."""

import os
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from kerneljudge import KernelJudgeError, SubmissionRequest
from kerneljudge._shared.files import read_source
from kerneljudge.models.submissions import describe_invalid
from kerneljudge_cli.display import warn
from kerneljudge_cli.submission_files import submission_fields
from kerneljudge_problems.catalogue import example
from kerneljudge_problems.formats import ImportOptions, convert
from kerneljudge_problems.formats.sol.datasets import DEFINITION_FILE, WORKLOAD_FILE

_EXAMPLE_PREFIX = "example:"


def is_file(problem: str) -> bool:
    """Returns whether the argument is a file's path and not a problem's name, which may have slashes too."""
    is_path = problem.startswith(("/", ".")) or ("/" in problem and Path(problem).is_file())
    return is_path or problem.endswith(".py")


def problem_text(problem: str) -> str | None:
    """Returns the text of a problem's file or of a SOL-ExecBench problem's folder, or None for a name."""
    path = Path(problem)
    if path.name == DEFINITION_FILE or os.path.isfile(path / DEFINITION_FILE):
        if len(texts := convert(path, ImportOptions(note=warn))) > 1:
            raise KernelJudgeError(f"{path} holds {len(texts)} problems. Import them, and name one.")
        return next(iter(texts.values()))
    return read_source(path) if is_file(problem) else None


def problem_fields(problem: str) -> dict[str, str]:
    """Returns the request field for a problem argument: `problem` for a name, or `reference` for a path."""
    return {"problem": problem} if (text := problem_text(problem)) is None else {"reference": text}


def check_not_an_input(output: Path | None, *inputs: str) -> None:
    """Raises if `output` is one of the inputs, or a file of a SOL-ExecBench problem that is among them."""
    files = list(map(Path, inputs))
    folders = [file.parent if file.name == DEFINITION_FILE else file for file in files]
    files += [folder / name for folder in folders for name in (DEFINITION_FILE, WORKLOAD_FILE)]
    if output and output.exists() and any(os.path.exists(file) and output.samefile(file) for file in files):
        raise KernelJudgeError(f"{output} is an input, and would be overwritten.")


def read_submission(problem: str, file: str, entry_point: str | None = None) -> dict[str, Any]:
    """Returns the request fields for a file, a folder, or the bundled example that `example:NAME` names."""
    if file.startswith(_EXAMPLE_PREFIX):
        return {"source": example(problem, file.removeprefix(_EXAMPLE_PREFIX)), "entry_point": entry_point}
    return submission_fields(Path(file), entry_point)


def make_request(**fields: Any) -> SubmissionRequest:
    """Returns a validated request. A field that is None keeps its default."""
    try:
        return SubmissionRequest(**{name: value for name, value in fields.items() if value is not None})
    except ValidationError as error:
        raise KernelJudgeError(describe_invalid(error.errors())) from error
