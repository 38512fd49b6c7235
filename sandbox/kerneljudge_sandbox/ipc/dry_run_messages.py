"""The messages between the worker and a dry run, which tries a submission on fake tensors without a GPU.

The process sends `Done` when it is ready, answers `ExtractCode` as a candidate does, and then gets one
`DryRun`. From then on the problem's code or the submission can forge all that it sends.
"""

from typing import Annotated, Literal

from pydantic import Field, JsonValue, TypeAdapter

from kerneljudge.models.base import Model
from kerneljudge.models.cases import Parameters
from kerneljudge.models.results import Precision
from kerneljudge_problems import Problem
from kerneljudge_sandbox.ipc.builder_messages import BuildExtension
from kerneljudge_sandbox.ipc.candidate_messages import (
    MAX_NAME_CHARS,
    Compiling,
    Done,
    ErrorRaised,
    SubmissionFailed,
)
from kerneljudge_sandbox.ipc.extraction_messages import CodeExtracted, ExtractCode, SubmissionCode

_Bytes = Annotated[int, Field(ge=0, lt=1 << 63)]


class DryRun(Model):
    """An instruction to run the reference on fake tensors, and then the submission up to its first call."""

    kind: Literal["dry_run"] = "dry_run"
    problem_code: str
    """The problem's public code, or the text of a request's own reference if that declares nothing."""
    problem: Problem
    """The problem's declaration, without its hidden cases and stored tensors."""
    parameters: Parameters
    """The parameters of the first case that the real run would call."""
    precision: Precision | None = None
    backward: bool = False
    destination_passing: bool = False
    code: SubmissionCode
    entries: list[str]
    spec: JsonValue = None
    """A Frontier-CS specification, as in `LoadSubmission`."""


class DryRunFinished(Model):
    """The report for `DryRun`. If Triton has compiled kernels, an archive of its cache comes with it."""

    kind: Literal["dry_run_finished"] = "dry_run_finished"
    failure: SubmissionFailed | None = None
    """What a candidate on the GPU would report. None if the submission did not fail, or in any doubt."""
    doubt: str | None = Field(default=None, max_length=MAX_NAME_CHARS)
    """For the log, the first thing that could have gone differently on the GPU."""
    is_loaded: bool = False
    """Whether the submission was imported, and has an entry point."""
    call_bytes: _Bytes | None = None
    """The size of the reference's inputs and outputs. If it did not run, that of large inputs alone."""
    weight_bytes: _Bytes | None = None
    """The size of the reference's parameters and buffers, if it was constructed."""


DryRunInstruction = ExtractCode | DryRun
DryRunReport = (
    Done | CodeExtracted | SubmissionFailed | DryRunFinished | ErrorRaised | Compiling | BuildExtension
)

DRY_RUN_INSTRUCTION: TypeAdapter[DryRunInstruction] = TypeAdapter(
    Annotated[DryRunInstruction, Field(discriminator="kind")]
)
DRY_RUN_REPORT: TypeAdapter[DryRunReport] = TypeAdapter(Annotated[DryRunReport, Field(discriminator="kind")])
