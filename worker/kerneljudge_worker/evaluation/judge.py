"""The judge, which evaluates submissions on one device."""

import contextlib
import logging
import secrets
import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Self

from kerneljudge._shared.hardware import find_hardware
from kerneljudge.models.results import Verdict
from kerneljudge.models.submissions import SubmissionRequest
from kerneljudge.models.worker_protocol import MAX_ATTEMPTS, WorkerResult
from kerneljudge.settings import Settings
from kerneljudge_problems import Problem
from kerneljudge_problems.catalogue import objection_to
from kerneljudge_problems.check_report import ProblemCheck
from kerneljudge_problems.formats.gpumode_header import InvalidHeader, read_header
from kerneljudge_problems.parser import InvalidProblem, ProblemFile, read_problem
from kerneljudge_problems.small_sizes import CannotShrink, SmallProblem, shrink
from kerneljudge_sandbox.supervisor.launcher import Launcher, SandboxFailure
from kerneljudge_worker.budgets import TimeBudgets
from kerneljudge_worker.device.admission import SharedDevice
from kerneljudge_worker.device.nvml import Gpu
from kerneljudge_worker.device.problem_reader import read_inline_problem
from kerneljudge_worker.device.processes import ProcessFactory, start_launcher
from kerneljudge_worker.device.requirements import gpu_obstacle
from kerneljudge_worker.evaluation.diagnosis.diagnose import RUNNING_S, diagnose
from kerneljudge_worker.evaluation.dry_run import dry_run
from kerneljudge_worker.evaluation.host_check import HostCheck
from kerneljudge_worker.evaluation.known_kernels import KnownKernel, known_kernel_of, known_kernels
from kerneljudge_worker.evaluation.large_problems import unless_the_problem_is_too_large
from kerneljudge_worker.evaluation.problem_check import check_problem
from kerneljudge_worker.evaluation.result import (
    ProvisionalResult,
    accepted_result,
    error_result,
    out_of_attempts_result,
    refused_result,
    with_diagnosis,
)
from kerneljudge_worker.evaluation.retry import retry_until_conclusive
from kerneljudge_worker.evaluation.roofline import Roofline
from kerneljudge_worker.evaluation.state import EvaluationState, Progress, Toolchain
from kerneljudge_worker.evaluation.task import Task
from kerneljudge_worker.exceptions import GpuBusy, KilledByHost, Refusal, Unhealthy
from kerneljudge_worker.rounds.case_record import CaseRecord
from kerneljudge_worker.rounds.reports import Compiled
from kerneljudge_worker.rounds.rules import Rules
from kerneljudge_worker.timing.history import CalibrationHistory

_log = logging.getLogger(__name__)

_NEEDS_GPU = "The problem needs a GPU, and this worker has none."
_NO_VERDICT_WHEN_SMALL = {
    Verdict.PROBLEM_ERROR: "The problem needs a GPU, since its reference fails at these sizes.",
    Verdict.TIMEOUT: "It takes a GPU to judge this, since a right kernel can be this slow on a CPU.",
}
"""The verdicts that may be due to the sizes that we chose for a CPU, each with what to say instead."""
_FAILURE_REASONS: dict[type[Exception], str] = {
    Unhealthy: "the host ran short of disk or memory",
    GpuBusy: "another process kept the GPU busy",
}


class Judge:
    """The evaluator of submissions on one device. Several threads may use it at once.

    Starting one takes seconds, since its fork server imports torch. After that, each evaluation forks its
    processes. With `start_ahead`, a pool keeps processes ready for the next submissions. A judge starts a
    launcher of its own unless it is given one, which it then leaves open.
    """

    def __init__(
        self,
        settings: Settings,
        gpu: Gpu | None,
        *,
        start_ahead: bool = False,
        launcher: Launcher | None = None,
    ) -> None:
        self._settings = settings
        self._closing = threading.Event()
        self._under_way: list[EvaluationState] = []
        self._calibrations = CalibrationHistory()
        with contextlib.ExitStack() as resources:
            launcher = launcher or resources.enter_context(contextlib.closing(start_launcher(settings, gpu)))
            self._processes = ProcessFactory(settings, gpu, launcher)
            resources.callback(self._processes.close)
            self._device = SharedDevice(self._processes, settings, self._closing, start_ahead=start_ahead)
            resources.callback(self._device.close)
            self._resources = resources.pop_all()
        self.environment = self._processes.environment
        self.backends = self._processes.backends
        self.allows_ptrace = self._processes.allows_ptrace

    def evaluate(self, task: Task, progress: Progress = lambda _: None) -> ProvisionalResult:
        """Evaluate a submission, and return its result.

        The verdict is never `system_error`: a fault of ours is an exception, for the caller to retry. A
        refusal may yet be the host's fault, so have a `HostCheck` confirm it before it becomes a score.
        """
        request = task.request
        try:
            problem = self._problem_of(task)
        except InvalidProblem as error:
            return error_result(Verdict.PROBLEM_ERROR, str(error), self.environment)
        rules = Rules.of(request, problem)
        if task.team is None:  # A known kernel.
            rules = replace(rules, gives_notes=False)
        budgets = TimeBudgets(request.timeout_s, self._settings, task.abandon)
        state = EvaluationState(
            task,
            problem,
            rules,
            budgets,
            progress,
            request.source,
            task.seed,
            self._processes.device,
            Compiled(task.team),
        )
        self._under_way.append(state)
        try:
            result, records = self._reach_verdict(state)
            if not request.diagnose:
                return result
            budgets = TimeBudgets(RUNNING_S, self._settings, task.abandon)
            diagnosis = diagnose(state, records, self._device, budgets)
            return with_diagnosis(result, diagnosis, budgets.phase_timer.read())
        finally:
            self._under_way.remove(state)
            state.compiled.replace_triton_cache(None)

    def evaluate_with_retries(self, task: Task, progress: Progress) -> WorkerResult:
        """Evaluate, check the host, and retry after our own faults, for a caller with no API to do so."""
        host_check, reason = HostCheck(self._settings, self.try_known_kernels), "the sandbox failed"
        for attempt in range(1, MAX_ATTEMPTS + 1):
            try:
                with host_check.monitoring() as shortages:
                    result = self.evaluate(task, progress)
                return host_check.confirm(result, shortages)
            except (SandboxFailure, OSError, Unhealthy) as error:
                if host_check.fault:
                    return error_result(Verdict.SYSTEM_ERROR, host_check.fault, self.environment)
                _log.warning("Attempt %d failed: %s", attempt, error)
                reason = _FAILURE_REASONS.get(type(error), reason)
        return out_of_attempts_result(reason)

    def check(self, name: str, problem: ProblemFile) -> ProblemCheck:
        """Report how well a problem tells right from wrong on this device."""
        if problem.declaration.needs_gpu and self._processes.gpu is None:
            return ProblemCheck(problem=name, version=problem.version, cases=[], failure=_NEEDS_GPU)
        try:
            runnable = small.problem if (small := self._shrink(name, problem)) else problem
        except Refusal as refusal:
            return ProblemCheck(problem=name, version=problem.version, cases=[], failure=str(refusal))
        budgets = TimeBudgets(0, self._settings, self._closing)
        with self._device.admit(None, budgets) as device_handle:
            report = check_problem(name, runnable, self._device, device_handle, secrets.token_hex(32))
        return report.model_copy(update={"version": problem.version})

    def try_known_kernels(self, toolchain: Toolchain) -> str | None:
        """Evaluate a toolchain's known kernels, with no cache. Returns the first failure, or None."""
        failure_of = partial(self._failure_of, only_build=toolchain == "compiler")
        with ThreadPoolExecutor() as pool:
            return next(filter(None, pool.map(failure_of, known_kernels(self._processes, toolchain))), None)

    def check_backends(self, names: Iterable[str]) -> list[str]:
        """Try the known kernel of each back end, unless it has passed before. Returns those that fail."""
        return self.backends.check(
            names, lambda backend: self._failure_of(known_kernel_of(backend), only_build=False)
        )

    def close(self) -> None:
        self._closing.set()
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _reach_verdict(self, state: EvaluationState) -> tuple[ProvisionalResult, list[CaseRecord]]:
        """Return the result, and the scored cases if the submission is accepted."""
        request, folders = state.task.request, self._processes.private_folders
        try:
            self._check_request(request, state.problem)
            if small := self._shrink(request.problem, state.problem):
                state.small, state.problem = small, small.problem
            state.source = _apply_header(request, state.problem.declaration)
            if self._is_worth_a_dry_run(state.task):
                dry_run(state, self._device)
            records = retry_until_conclusive(state, self._device, self._calibrations)
        except Refusal as refusal:
            confirmed = unless_the_problem_is_too_large(state, refusal, self._device, self._calibrations)
            confirmed = self._unless_a_backend_is_broken(state, confirmed)
            if state.small and (cause := _NO_VERDICT_WHEN_SMALL.get(confirmed.verdict)):
                confirmed = Refusal(Verdict.UNSUPPORTED, f"{cause} {confirmed}")
            return refused_result(state, confirmed, self.environment, folders), []
        roofline = self._roofline(state.rules)
        return accepted_result(state, records, self.environment, roofline, folders), records

    def _problem_of(self, task: Task) -> ProblemFile:
        request = task.request
        if request.reference is not None:
            return read_inline_problem(request.reference, request.entry, self._processes.start_problem_reader)
        if task.problem_source is None:
            raise InvalidProblem(f"The problem {request.problem!r} is no longer in the catalogue.")
        return read_problem(task.problem_source, str(request.problem))

    def _shrink(self, name: str | None, problem: ProblemFile) -> SmallProblem | None:
        """Return a smaller form of a problem that is too large for this device, or None if it is not."""
        try:
            return shrink(name, problem) if name and self._processes.gpu is None else None
        except CannotShrink as error:
            raise Refusal(Verdict.UNSUPPORTED, str(error)) from None

    def _unless_a_backend_is_broken(self, state: EvaluationState, refusal: Refusal) -> Refusal:
        """Return the refusal, or `unsupported` if a back end that it uses fails its known kernel."""
        if state.extracted is None or state.task.team is None or not refusal.verdict.blames_submission:
            return refusal
        broken = self.check_backends(state.extracted.backends)
        if broken and (unsupported := self.backends.refusal_for(broken[0])):
            state.missing_backends += broken
            state.suspects = frozenset({"triton"})  # Or the whole host may be at fault.
            return unsupported
        return refusal

    def _check_request(self, request: SubmissionRequest, problem: ProblemFile) -> None:
        """Raise a refusal if the request asks for something that this worker or the problem lacks."""
        wanted, present = request.hardware, self.environment.hardware
        if problem.declaration.needs_gpu and self._processes.gpu is None:
            raise Refusal(Verdict.UNSUPPORTED, _NEEDS_GPU)
        if wanted is not None and find_hardware(wanted, [present]) is None:
            raise Refusal(Verdict.UNSUPPORTED, f"No worker has {wanted!r}; this one runs on {present!r}.")
        if request.sweep and not problem.declaration.sweep:
            raise Refusal(Verdict.PROBLEM_ERROR, "The problem has no sweep.")
        if objection := objection_to(request, problem, [self._processes.device]):
            raise Refusal(Verdict.INVALID_SUBMISSION, objection)

    def _is_worth_a_dry_run(self, task: Task) -> bool:
        """Whether others are using the GPU. On an idle one, the real run is as quick to find a fault."""
        is_known_kernel = task.team is None
        return self._processes.gpu is not None and len(self._under_way) > 1 and not is_known_kernel

    def _roofline(self, rules: Rules) -> Roofline | None:
        gpu, peaks = self._processes.gpu, self._processes.peaks
        return Roofline(peaks, gpu.capability, rules.allow_tf32) if gpu and peaks else None

    def _failure_of(self, known: KnownKernel, *, only_build: bool) -> str | None:
        try:
            if only_build and known.build:
                budgets = TimeBudgets(0, self._settings, self._closing)
                failure = self._processes.builds.build(known.build, budgets, team=None).report.error
            else:
                result = self.evaluate(
                    Task(known.request, None, secrets.token_hex(32), self._closing, team=None)
                )
                failure = None if result.is_accepted else result.message
        except (SandboxFailure, OSError, Refusal, KilledByHost) as error:
            failure = str(error)
        if failure is None:
            return None
        advice = (self._processes.gpu and gpu_obstacle(self._processes.gpu)) or known.advice
        return " ".join(filter(None, [f"This host fails a known {known.name}.", advice, failure]))


def _apply_header(request: SubmissionRequest, problem: Problem) -> str | None:
    """Check the source's GPU MODE header against the problem, and return the source to evaluate.

    The GPUs that a header names are left for clients to act on: here they could turn a 0 into a null score.
    """
    try:
        header = read_header(request.source or "")
    except InvalidHeader as error:
        raise Refusal(Verdict.INVALID_SUBMISSION, str(error)) from None
    if header.leaderboard and (names := problem.leaderboards) and header.leaderboard not in names:
        message = f"The header is for the leaderboard {header.leaderboard[:200]!r}, not {names[0]!r}."
        raise Refusal(Verdict.INVALID_SUBMISSION, message)
    return header.source if str(request.source_path).endswith(".py") else request.source
