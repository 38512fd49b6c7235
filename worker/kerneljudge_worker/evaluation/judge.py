"""Judging a submission on one device."""

import logging
import secrets
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Self

from kerneljudge._shared.hardware import find_hardware
from kerneljudge.models.results import Verdict
from kerneljudge.models.worker_protocol import MAX_ATTEMPTS, Judgement, gave_up
from kerneljudge.settings import Settings
from kerneljudge_problems import Problem
from kerneljudge_problems.check_report import ProblemCheck
from kerneljudge_problems.declaration import MODULE_ENTRY
from kerneljudge_problems.formats.gpumode_header import InvalidHeader, read_header
from kerneljudge_problems.parser import InvalidProblem, ProblemFile, read_problem
from kerneljudge_sandbox.supervisor.launcher import SandboxFailure
from kerneljudge_worker.budgets import TimeBudgets
from kerneljudge_worker.device.admission import SharedDevice
from kerneljudge_worker.device.nvml import Gpu
from kerneljudge_worker.device.processes import ProcessFactory
from kerneljudge_worker.device.requirements import gpu_obstacle
from kerneljudge_worker.evaluation.host_check import HostCheck
from kerneljudge_worker.evaluation.known_kernels import KnownKernel, known_kernels
from kerneljudge_worker.evaluation.phases import Progress
from kerneljudge_worker.evaluation.problem_check import check_problem
from kerneljudge_worker.evaluation.retry import Examination
from kerneljudge_worker.evaluation.roofline import Roofline
from kerneljudge_worker.evaluation.scoring import accept
from kerneljudge_worker.evaluation.suspects import Toolchain, Unconfirmed
from kerneljudge_worker.evaluation.task import Task
from kerneljudge_worker.exceptions import Decoy, Refusal, Unhealthy
from kerneljudge_worker.redaction import without_paths
from kerneljudge_worker.rounds.case_record import CaseRecord
from kerneljudge_worker.rounds.rules import Rules

__all__ = ["Judge", "Task"]

_log = logging.getLogger(__name__)

_NEEDS_GPU = "The problem needs a GPU, and this worker has none."


class Judge:
    """Starting one takes seconds, for torch's import. After that, each evaluation forks its processes.

    Several threads may evaluate at once. With `start_ahead`, processes wait ready for the next submissions.
    """

    def __init__(self, settings: Settings, gpu: Gpu | None, *, start_ahead: bool = False) -> None:
        self._settings = settings
        self._host = ProcessFactory(settings, gpu)
        self._closing = threading.Event()
        self._device = SharedDevice(self._host, settings, self._closing, start_ahead=start_ahead)
        self.environment = self._host.environment
        self.allows_ptrace = self._host.allows_ptrace

    def evaluate(self, task: Task, progress: Progress = lambda _: None) -> Unconfirmed:
        """Every verdict but `system_error`: a fault of ours is an exception, for the caller to retry.

        A refusal may yet be the host's fault, so pass this through a `HostCheck` before it becomes a score.
        """
        try:
            problem = _problem_of(task)
        except InvalidProblem as error:
            return Unconfirmed.refusal(Verdict.PROBLEM_ERROR, str(error), self.environment)
        rules = Rules.of(task.request, problem)
        clock = TimeBudgets(task.request.timeout_s, self._settings, task.abandon)
        examination = Examination(task, problem, self._device, clock, progress)
        try:
            result = self._accept(self._examine(examination, rules), task, problem, rules)
        except Refusal as refusal:
            message = without_paths(str(refusal), self._host.folders)
            result = Unconfirmed.refusal(refusal.verdict, message, self.environment).model_copy(
                update={"decoy": isinstance(refusal, Decoy), "suspects": examination.suspects}
            )
        facts = {
            "problem_version": problem.version,
            "loaded": examination.is_loaded,
            "extensions": examination.extensions,
            "phases": clock.phase_timer.read(),
        }
        return result.model_copy(update=facts | _judged_code(examination, task))

    def check(self, name: str, problem: ProblemFile) -> ProblemCheck:
        """How well a problem tells right from wrong on this device."""
        if problem.declaration.needs_gpu and self._host.gpu is None:
            return ProblemCheck(problem=name, version=problem.version, cases=[], failure=_NEEDS_GPU)
        clock = TimeBudgets(0, self._settings, self._closing)
        with self._device.admit(problem.source, clock, alone=True):
            return check_problem(name, problem, self._host, clock, secrets.token_hex(32))

    def try_known_kernels(self, toolchain: Toolchain) -> str | None:
        """Evaluates right submissions as it would any other, but with no cache. Says what went wrong."""
        with ThreadPoolExecutor() as pool:
            return next(filter(None, pool.map(self._failure_of, known_kernels(self._host, toolchain))), None)

    def evaluate_with_retries(self, task: Task, progress: Progress) -> Judgement:
        """For a caller with no API behind it to try again."""
        check, reason = HostCheck(self._settings, self.try_known_kernels), "the sandbox failed"
        for attempt in range(1, MAX_ATTEMPTS + 1):
            try:
                return check.confirmed(partial(self.evaluate, task, progress))
            except (SandboxFailure, OSError, Unhealthy) as error:
                if check.fault:
                    return Judgement.refusal(Verdict.SYSTEM_ERROR, check.fault, self.environment)
                _log.warning("Attempt %d failed: %s", attempt, error)
                reason = "the host ran short of disk or memory" if isinstance(error, Unhealthy) else reason
        return Judgement(**dict(gave_up(reason)))

    def close(self) -> None:
        self._closing.set()
        self._device.close()
        self._host.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _failure_of(self, known: KnownKernel) -> str | None:
        try:
            result = self.evaluate(Task(known.request, None, secrets.token_hex(32), self._closing, team=None))
        except (SandboxFailure, OSError) as error:
            failure = str(error)
        else:
            if result.is_accepted:
                return None
            failure = result.message
        advice = (self._host.gpu and gpu_obstacle(self._host.gpu)) or known.advice
        return " ".join(filter(None, [f"This host fails a known {known.name}.", advice, failure]))

    def _examine(self, examination: Examination, rules: Rules) -> list[CaseRecord]:
        task, declaration = examination.task, examination.problem.declaration
        self._check_hardware(task.request.hardware, declaration)
        if task.request.sweep and not declaration.sweep:
            raise Refusal(Verdict.PROBLEM_ERROR, "The problem has no sweep.")
        examination.task = _after_header(task, declaration)
        return examination.until_sure(rules)

    def _accept(
        self, records: list[CaseRecord], task: Task, problem: ProblemFile, rules: Rules
    ) -> Unconfirmed:
        host = self._host
        roofline = (
            Roofline(host.peaks, host.gpu.capability, rules.allow_tf32) if host.gpu and host.peaks else None
        )
        result = accept(records, problem.declaration, self.environment, roofline, rules.other_baselines)
        is_cast = any(record.is_cast for record in records)
        is_standard = task.request.problem is not None and rules.are_standard and not is_cast
        is_ranked = is_standard and result.time_us is not None and not result.degenerate
        return Unconfirmed(**{**dict(result), "ranked": is_ranked})

    def _check_hardware(self, wanted: str | None, problem: Problem) -> None:
        present = self.environment.hardware
        if problem.needs_gpu and self._host.gpu is None:
            raise Refusal(Verdict.UNSUPPORTED, _NEEDS_GPU)
        if wanted is not None and find_hardware(wanted, [present]) is None:
            raise Refusal(Verdict.UNSUPPORTED, f"No worker has {wanted!r}; this one runs on {present!r}.")


def _judged_code(examination: Examination, sent: Task) -> dict[str, object]:
    """The fields of a `Judgement`. A GPU MODE header may have been rewritten before the extraction."""
    if (extracted := examination.extracted) is None:
        return {}
    if extracted.is_whole and examination.task.request.source == sent.request.source:
        return {"code_is_source": True}
    return {"extracted_code": extracted.code.lstrip("\n")}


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
