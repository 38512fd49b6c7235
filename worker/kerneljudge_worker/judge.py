"""Judging a submission on one device."""

import logging
import threading
from dataclasses import dataclass, field, replace
from typing import Self

from kerneljudge.hardware import find_hardware
from kerneljudge.jobs import MAX_ATTEMPTS, gave_up
from kerneljudge.results import Device, Result, Verdict
from kerneljudge.settings import Settings
from kerneljudge.submissions import SubmissionRequest
from kerneljudge_problems import Problem
from kerneljudge_problems.reading import InvalidProblem, ProblemFile, read_problem
from kerneljudge_sandbox.launcher import SandboxFailure
from kerneljudge_sandbox.protocol import Load
from kerneljudge_worker.blame import VariantsUnfit, blame
from kerneljudge_worker.clock import Clock
from kerneljudge_worker.devices import Gpu
from kerneljudge_worker.evaluation import Evaluation, Progress
from kerneljudge_worker.host import Host
from kerneljudge_worker.messages import with_caught_error, without_paths
from kerneljudge_worker.outcomes import Refusal, TimeDisputed
from kerneljudge_worker.records import CaseRecord
from kerneljudge_worker.referee.protocol import Open, Opened
from kerneljudge_worker.referee_link import RefereeFailure
from kerneljudge_worker.rounds import open_rounds
from kerneljudge_worker.rules import Rules
from kerneljudge_worker.scoring import accept
from kerneljudge_worker.timing import Timing

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Task:
    request: SubmissionRequest
    problem_source: str | None
    """The named problem's file; None if the request has a `reference`."""
    seed: str
    abandon: threading.Event = field(default_factory=threading.Event)
    """Set it to end the evaluation with `Abandoned`."""


class Judge:
    """Starting one takes seconds, for torch's import. After that, each evaluation forks its processes."""

    def __init__(self, settings: Settings, gpu: Gpu | None) -> None:
        self._settings = settings
        self._host = Host(settings, gpu)
        self.environment = self._host.environment

    def evaluate(self, task: Task, progress: Progress = lambda _: None) -> Result:
        """Every verdict but `system_error`: a fault of ours is an exception, for the caller to retry."""
        try:
            problem = _problem_of(task)
        except InvalidProblem as error:
            return Result.refusal(Verdict.PROBLEM_ERROR, str(error), self.environment)
        rules = Rules.of(task.request, problem.declaration)
        try:
            self._check_hardware(task.request.hardware)
            records = self._examine_until_sure(task, problem, rules, progress)
            result = accept(records, problem.declaration, self.environment)
        except Refusal as refusal:
            message = without_paths(str(refusal), self._host.folders)
            result = Result.refusal(refusal.verdict, message, self.environment)
        standard = task.request.problem is not None and rules.are_standard
        ranked = standard and result.time_us is not None and not result.degenerate
        return result.model_copy(update={"problem_version": problem.version, "ranked": ranked})

    def evaluate_with_retries(self, task: Task, progress: Progress) -> Result:
        """For a caller with no API behind it to try again."""
        for attempt in range(1, MAX_ATTEMPTS + 1):
            try:
                return self.evaluate(task, progress)
            except (SandboxFailure, OSError) as error:
                _log.warning("Attempt %d failed: %s", attempt, error)
        return gave_up("the sandbox failed")

    def close(self) -> None:
        self._host.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _check_hardware(self, wanted: str | None) -> None:
        present = self.environment.hardware
        if wanted is not None and find_hardware(wanted, [present]) is None:
            raise Refusal(Verdict.UNSUPPORTED, f"No worker has {wanted!r}; this one runs on {present!r}.")

    def _examine_until_sure(
        self, task: Task, problem: ProblemFile, rules: Rules, progress: Progress
    ) -> list[CaseRecord]:
        """A disputed time must recur: what else was using the GPU may have stopped before we could see it."""
        is_disputed = False
        while True:
            try:
                return self._examine(task, problem, rules, progress)
            except VariantsUnfit:
                rules = replace(rules, variants=())
            except TimeDisputed as dispute:
                if is_disputed:
                    raise
                _log.info("Evaluating again: %s", dispute)
                is_disputed, task = True, replace(task, seed=f"{task.seed} again")

    def _examine(
        self, task: Task, problem: ProblemFile, rules: Rules, progress: Progress
    ) -> list[CaseRecord]:
        host, clock = self._host, self._clock(task)
        try:
            with open_rounds(host, clock, rules) as rounds:
                timing = Timing(rounds, host, clock, task.seed)
                return _run(Evaluation(rounds, timing, clock, progress), task, problem, host.device)
        except RefereeFailure as failure:
            raise blame(failure, rounds.referee.history, host, self._clock(task)) from None
        except Refusal as refusal:
            raise refusal.reworded(with_caught_error(str(refusal), rounds.candidate.caught_error)) from None

    def _clock(self, task: Task) -> Clock:
        return Clock(task.request.timeout_s, self._settings, task.abandon)


def _run(evaluation: Evaluation, task: Task, problem: ProblemFile, device: Device) -> list[CaseRecord]:
    request, declaration, rounds = task.request, problem.declaration, evaluation.rounds
    if rounds.rules.timed:
        evaluation.timing.rehearse()
    evaluation.progress("loading the problem")
    terms = Open(source=problem.source, problem=declaration, checks=request.checks, seed=task.seed)
    opened = rounds.referee.ask(terms, Opened)
    evaluation.progress("importing and compiling the submission")
    rounds.candidate.load(
        Load(
            source=request.source,
            entries=declaration.submission_entries,
            problem_code=opened.public_code,
            default_dtype=opened.default_dtype,
        )
    )
    records = [CaseRecord(parameters) for parameters in declaration.cases_on(device)]
    evaluation.run(records, declaration.hidden_cases_on(device) if rounds.rules.strict else [])
    return records


def _problem_of(task: Task) -> ProblemFile:
    if task.request.reference is not None:
        return ProblemFile(task.request.reference, Problem())  # A stranger's text is not even parsed here.
    if task.problem_source is None:
        raise InvalidProblem(f"The problem {task.request.problem!r} is no longer in the catalogue.")
    return read_problem(task.problem_source, str(task.request.problem))
