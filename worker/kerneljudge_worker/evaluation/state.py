"""The state of one evaluation, which outlives each run of its phases."""

from collections.abc import Callable
from dataclasses import dataclass, field

from kerneljudge.models.results import Extension
from kerneljudge_problems.parser import ProblemFile
from kerneljudge_sandbox.ipc.candidate_messages import CodeExtracted
from kerneljudge_worker.budgets import TimeBudgets
from kerneljudge_worker.evaluation.suspects import Toolchain
from kerneljudge_worker.evaluation.task import Task
from kerneljudge_worker.rounds.rules import Rules

Progress = Callable[[str], None]
"""A callback that is told, in a few words, which step is starting."""


@dataclass
class EvaluationState:
    """An evaluation's inputs, and the facts that its result reports whatever the verdict."""

    task: Task
    problem: ProblemFile
    rules: Rules
    budgets: TimeBudgets
    """The time limits. Each run gets a fresh copy, and all copies share the phase timer."""
    progress: Progress
    source: str
    """The text to extract the code from: the request's source, once a GPU MODE header has been applied."""
    seed: str
    """The secret that the inputs are drawn from."""
    was_gpu_busy: bool = False
    """Whether in an earlier run the GPU became busy while the submission was timed, and stayed so."""
    extracted: CodeExtracted | None = None
    is_loaded: bool = False
    """Whether the submission was imported and had its entry."""
    extensions: list[Extension] = field(default_factory=list)
    """The extensions that were built in the first run that built any."""
    suspects: frozenset[Toolchain] = frozenset()
    """The toolchains that could have caused the latest refusal."""
