"""Judging a submission on one device."""

import logging
import threading
from dataclasses import dataclass, field
from typing import Self

from kerneljudge.hardware import find_hardware
from kerneljudge.jobs import MAX_ATTEMPTS, gave_up
from kerneljudge.results import Result, Verdict
from kerneljudge.settings import Settings
from kerneljudge.submissions import SubmissionRequest
from kerneljudge_problems import Problem
from kerneljudge_problems.reading import InvalidProblem, ProblemFile, read_problem
from kerneljudge_sandbox.launcher import SandboxFailure
from kerneljudge_worker.candidate_link import CandidateLink
from kerneljudge_worker.clock import Clock
from kerneljudge_worker.devices import Gpu
from kerneljudge_worker.evaluation import Evaluation, Progress
from kerneljudge_worker.host import Host
from kerneljudge_worker.outcomes import Refusal
from kerneljudge_worker.referee.protocol import Open
from kerneljudge_worker.referee_link import RefereeLink
from kerneljudge_worker.scoring import CaseRecord, accept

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
        try:
            self._check_hardware(task.request.hardware)
            result = accept(self._examine(task, problem, progress), problem.declaration, self.environment)
        except Refusal as refusal:
            result = Result.refusal(refusal.verdict, str(refusal), self.environment)
        standard = task.request.problem is not None and task.request.checks == "strict"
        ranked = standard and result.time_us is not None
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

    def _examine(self, task: Task, problem: ProblemFile, progress: Progress) -> list[CaseRecord]:
        request, host, declaration = task.request, self._host, problem.declaration
        clock = Clock(request.timeout_s, self._settings, task.abandon)
        records = [CaseRecord(parameters) for parameters in declaration.cases_on(host.device)]
        terms = Open(
            source=problem.source,
            problem=declaration,
            device=host.device,
            checks=request.checks,
            seed=task.seed,
        )
        with host.start_referee() as referee_process, host.start_candidate() as candidate_process:
            candidate = CandidateLink(candidate_process, host, clock)
            referee = RefereeLink(referee_process, clock, candidate.close)
            progress("loading the problem")
            referee.open(terms)
            progress("importing and compiling the submission")
            candidate.load(request.source, declaration.submission_entries)
            Evaluation(referee, candidate, clock, host.gpu, progress).run(
                records, timed=request.mode == "score"
            )
        return records


def _problem_of(task: Task) -> ProblemFile:
    if task.request.reference is not None:
        return ProblemFile(task.request.reference, Problem())  # A stranger's text is not even parsed here.
    if task.problem_source is None:
        raise InvalidProblem(f"The problem {task.request.problem!r} is no longer in the catalogue.")
    return read_problem(task.problem_source, str(task.request.problem))
