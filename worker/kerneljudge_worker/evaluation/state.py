"""The state of one evaluation, which outlives each run of its phases."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from pydantic import JsonValue

from kerneljudge.models.cases import Parameters
from kerneljudge.models.files import SUBMISSION_FILE
from kerneljudge.models.results import Device, Extension, Verdict
from kerneljudge_problems.formats.frontier_cs import spec_of
from kerneljudge_problems.parser import ProblemFile
from kerneljudge_problems.small_sizes import SmallProblem
from kerneljudge_sandbox.ipc.candidate_messages import SOLUTION_CLASS, LoadSubmission
from kerneljudge_sandbox.ipc.extraction_messages import CodeExtracted, ExtractCode
from kerneljudge_sandbox.ipc.referee_messages import ProblemLoaded
from kerneljudge_worker.budgets import TimeBudgets
from kerneljudge_worker.device.backends import OfferedBackends
from kerneljudge_worker.evaluation.task import Task
from kerneljudge_worker.exceptions import Refusal
from kerneljudge_worker.rounds.reports import Compiled
from kerneljudge_worker.rounds.rules import Rules

Progress = Callable[[str], None]
"""A callback that is told, in a few words, which step is starting."""
Toolchain = Literal["triton", "extension", "compiler"]
"""A way to build kernels, together with the device that runs them. `compiler` is only the building."""


@dataclass(eq=False)
class EvaluationState:
    """An evaluation's inputs, and the facts that its result reports whatever the verdict."""

    task: Task
    problem: ProblemFile
    rules: Rules
    budgets: TimeBudgets
    """The time limits. Each run gets a fresh copy, and all copies share the phase timer."""
    progress: Progress
    source: str | None
    """The text to extract the code from: the request's source, once a GPU MODE header has been applied."""
    seed: str
    """The secret that the inputs are drawn from."""
    device: Device
    compiled: Compiled
    memory_use: tuple[int, int] | None = None
    """The sizes of a call and of the weights, as a dry run has reported them."""
    was_gpu_busy: bool = False
    """Whether in an earlier run the GPU became busy while the submission was timed, and stayed so."""
    extracted: CodeExtracted | None = None
    missing_backends: list[str] = field(default_factory=list)
    """The back ends that the code uses and this worker does not offer."""
    is_loaded: bool = False
    """Whether the submission was imported and had its entry."""
    extensions: list[Extension] = field(default_factory=list)
    """The extensions that were built in the first run that built any."""
    suspects: frozenset[Toolchain] = frozenset()
    """The toolchains that could have caused the latest refusal."""
    was_nearly_full: bool = False
    """Whether the device had little free memory at the latest refusal."""
    output: str = ""
    """The end of what the submission printed in the latest run, before any hidden case."""
    notes: list[str] = field(default_factory=list)
    latest_case: Parameters | None = None
    """The public case that the latest run had reached."""
    small: SmallProblem | None = None
    """How `problem` was made from one that is too large for a CPU, if it was."""

    @property
    def scored_cases(self) -> dict[int, Parameters]:
        """The cases that the request asks for, by their positions among the problem's or its sweep's."""
        request, declaration = self.task.request, self.problem.declaration
        cases = (declaration.sweep_on if request.sweep else declaration.cases_on)(self.device)
        return {
            index: case for index, case in enumerate(cases) if index in request.cases or not request.cases
        }

    @property
    def spec(self) -> JsonValue:
        """The problem's Frontier-CS specification, or None if its entry is a module."""
        declaration = self.problem.declaration
        if declaration.is_module:
            return None
        return spec_of(self.task.request.problem, declaration.cases_on(self.device))

    def extraction(self, problem_code: str) -> ExtractCode:
        """Return the instruction to take the code out of the source, given the problem's public code."""
        request, entries = self.task.request, self.problem.declaration.submission_entries
        return ExtractCode(
            source=self.source,
            source_path=request.source_path or SUBMISSION_FILE,
            files=request.files,
            entry_point=request.entry_point,
            compile_options=request.compile_options,
            entries=[SOLUTION_CLASS, *entries] if self.spec else entries,
            problem_code=problem_code,
        )

    def loading(self, problem: ProblemLoaded) -> LoadSubmission:
        """Return the instruction to import the extracted code."""
        assert self.extracted is not None
        declaration = self.problem.declaration
        return LoadSubmission(
            code=self.extracted.code,
            is_module=declaration.is_module,
            entries=declaration.submission_entries,
            problem_code=problem.public_code,
            default_dtype=problem.default_dtype,
            modules=declaration.modules,
            spec=self.spec,
            is_guarded=self.rules.strict,
        )

    def record_code(self, extracted: CodeExtracted, backends: OfferedBackends) -> None:
        """Keep the extracted code. Raises `Refusal` if it requires a back end or package that is missing."""
        self.extracted, self.missing_backends = extracted, backends.missing(extracted.backends)
        backends.require(extracted.backends)
        if package := extracted.missing_package:
            raise Refusal(Verdict.UNSUPPORTED, f"The submission imports {package}, and this worker lacks it.")
