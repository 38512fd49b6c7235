"""Judging a submission on one device."""

import logging
import secrets
import threading
from dataclasses import replace
from typing import Self

from kerneljudge.hardware import find_hardware
from kerneljudge.jobs import MAX_ATTEMPTS, gave_up
from kerneljudge.results import Result, Verdict
from kerneljudge.settings import Settings
from kerneljudge_problems import Problem
from kerneljudge_problems.findings import ProblemCheck
from kerneljudge_problems.format import MODULE_ENTRY
from kerneljudge_problems.popcorn import InvalidHeader, read_header
from kerneljudge_problems.reading import InvalidProblem, ProblemFile, read_problem
from kerneljudge_sandbox.launcher import SandboxFailure
from kerneljudge_worker.clock import Clock
from kerneljudge_worker.devices import Gpu
from kerneljudge_worker.evaluation import Progress
from kerneljudge_worker.examination import Examination
from kerneljudge_worker.host import Host
from kerneljudge_worker.messages import without_paths
from kerneljudge_worker.outcomes import Decoy, Refusal
from kerneljudge_worker.problem_check import check_problem
from kerneljudge_worker.roofline import Roofline
from kerneljudge_worker.rules import Rules
from kerneljudge_worker.scoring import accept
from kerneljudge_worker.sharing import SharedDevice
from kerneljudge_worker.task import Task

__all__ = ["Judge", "Task"]

_log = logging.getLogger(__name__)

_NEEDS_GPU = "The problem needs a GPU, and this worker has none."


class Judge:
    """Starting one takes seconds, for torch's import. After that, each evaluation forks its processes.

    Several threads may evaluate at once. With `start_ahead`, processes wait ready for the next submissions.
    """

    def __init__(self, settings: Settings, gpu: Gpu | None, *, start_ahead: bool = False) -> None:
        self._settings = settings
        self._host = Host(settings, gpu)
        self._closing = threading.Event()
        self._device = SharedDevice(self._host, settings, self._closing, start_ahead=start_ahead)
        self.environment = self._host.environment

    def evaluate(self, task: Task, progress: Progress = lambda _: None) -> Result:
        """Every verdict but `system_error`: a fault of ours is an exception, for the caller to retry."""
        try:
            problem = _problem_of(task)
        except InvalidProblem as error:
            return Result.refusal(Verdict.PROBLEM_ERROR, str(error), self.environment)
        rules = Rules.of(task.request, problem)
        clock = Clock(task.request.timeout_s, self._settings, task.abandon)
        examination = Examination(task, problem, self._device, clock, progress)
        try:
            result = self._examine(examination, rules)
        except Refusal as refusal:
            message = without_paths(str(refusal), self._host.folders)
            result = Result.refusal(refusal.verdict, message, self.environment)
            result = result.model_copy(update={"decoy": isinstance(refusal, Decoy)})
        standard = task.request.problem is not None and rules.are_standard
        facts = {
            "problem_version": problem.version,
            "ranked": standard and result.time_us is not None and not result.degenerate,
            "loaded": examination.is_loaded,
            "extensions": examination.extensions,
            "phases": clock.stopwatch.read(),
        }
        return result.model_copy(update=facts)

    def check(self, name: str, problem: ProblemFile) -> ProblemCheck:
        """How well a problem tells right from wrong on this device."""
        if problem.declaration.needs_gpu and self._host.gpu is None:
            return ProblemCheck(problem=name, version=problem.version, cases=[], failure=_NEEDS_GPU)
        clock = Clock(0, self._settings, self._closing)
        with self._device.admit(problem.source, clock, alone=True):
            return check_problem(name, problem, self._host, clock, secrets.token_hex(32))

    def check_device(self) -> str | None:
        """What went wrong with a known kernel, if anything."""
        return self._device.check(Clock(0, self._settings, self._closing))

    def evaluate_with_retries(self, task: Task, progress: Progress) -> Result:
        """For a caller with no API behind it to try again."""
        for attempt in range(1, MAX_ATTEMPTS + 1):
            try:
                return self.evaluate(task, progress)
            except (SandboxFailure, OSError) as error:
                _log.warning("Attempt %d failed: %s", attempt, error)
        return gave_up("the sandbox failed")

    def close(self) -> None:
        self._closing.set()
        self._device.close()
        self._host.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _examine(self, examination: Examination, rules: Rules) -> Result:
        task, declaration, host = examination.task, examination.problem.declaration, self._host
        self._check_hardware(task.request.hardware, declaration)
        if task.request.sweep and not declaration.sweep:
            raise Refusal(Verdict.PROBLEM_ERROR, "The problem has no sweep.")
        examination.task = _after_header(task, declaration)
        roofline = (
            Roofline(host.peaks, host.gpu.capability, rules.allow_tf32) if host.gpu and host.peaks else None
        )
        records = examination.until_sure(rules)
        return accept(records, declaration, self.environment, roofline, rules.other_baselines)

    def _check_hardware(self, wanted: str | None, problem: Problem) -> None:
        present = self.environment.hardware
        if problem.needs_gpu and self._host.gpu is None:
            raise Refusal(Verdict.UNSUPPORTED, _NEEDS_GPU)
        if wanted is not None and find_hardware(wanted, [present]) is None:
            raise Refusal(Verdict.UNSUPPORTED, f"No worker has {wanted!r}; this one runs on {present!r}.")


def _after_header(task: Task, problem: Problem) -> Task:
    """The GPUs that a header names are for clients to act on: here they could turn a 0 into a null score."""
    try:
        header = read_header(task.request.source)
    except InvalidHeader as error:
        raise Refusal(Verdict.INVALID_SUBMISSION, str(error)) from None
    if header.leaderboard and (names := problem.leaderboards) and header.leaderboard not in names:
        message = f"The header is for the leaderboard {header.leaderboard[:200]!r}, not {names[0]!r}."
        raise Refusal(Verdict.INVALID_SUBMISSION, message)
    return replace(task, request=task.request.model_copy(update={"source": header.source}))


def _problem_of(task: Task) -> ProblemFile:
    if task.request.reference is not None:
        declaration = Problem(entry=task.request.entry or MODULE_ENTRY, entry_is_class=True)
        return ProblemFile(task.request.reference, declaration)  # A stranger's text is not even parsed here.
    if task.problem_source is None:
        raise InvalidProblem(f"The problem {task.request.problem!r} is no longer in the catalogue.")
    return read_problem(task.problem_source, str(task.request.problem))
