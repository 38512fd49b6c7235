"""The messages between the worker and a problem reader, which sends `Done` first and answers once."""

from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from kerneljudge.models.base import Model
from kerneljudge_problems import Problem


class ReadProblem(Model):
    """An instruction to parse a problem's text."""

    source: str


class ProblemRead(Model):
    """The report of a valid problem. The fields are those of `ProblemFile`."""

    kind: Literal["problem_read"] = "problem_read"
    declaration: Problem
    code: str
    """The public code: the text without its declaration and its comments."""
    has_checker: bool
    has_baselines: bool


class ProblemRefused(Model):
    """The report of an invalid problem."""

    kind: Literal["problem_refused"] = "problem_refused"
    message: str


READ_PROBLEM = TypeAdapter(ReadProblem)
PROBLEM_READER_REPORT: TypeAdapter[ProblemRead | ProblemRefused] = TypeAdapter(
    Annotated[ProblemRead | ProblemRefused, Field(discriminator="kind")]
)
