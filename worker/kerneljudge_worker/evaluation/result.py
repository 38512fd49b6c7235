"""The one place where the worker puts results together. Each goes through the validating constructor."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any, TypeVar

from pydantic import Field

from kerneljudge.models.cases import FailedCase
from kerneljudge.models.diagnoses import Diagnosis
from kerneljudge.models.results import Environment, Phases, Result, Verdict
from kerneljudge.models.worker_protocol import WorkerResult, attempts_exhausted_result
from kerneljudge_problems.statement import describe_case
from kerneljudge_worker.evaluation.roofline import Roofline
from kerneljudge_worker.evaluation.scoring import Scores, score_cases
from kerneljudge_worker.evaluation.state import EvaluationState, Toolchain
from kerneljudge_worker.exceptions import NoOwnKernel, Refusal
from kerneljudge_worker.redaction import end_of_output, without_paths
from kerneljudge_worker.rounds.case_record import CaseRecord
from kerneljudge_worker.rounds.own_kernels import average_kernels, name_kernels

R = TypeVar("R", bound=Result)

# A call is bound by the host if the host takes this much longer than its kernels. Even one launch can take
# about 200 µs in a process that was frozen just before.
_HOST_BOUND_FACTOR = 1.25
_HOST_BOUND_US = 200


class ProvisionalResult(WorkerResult):
    """A judge's result before the host check has confirmed it."""

    suspects: frozenset[Toolchain] = Field(default=frozenset(), exclude=True)
    """The toolchains that could have caused a refusal. It stands only if they pass their known kernels."""


def accepted_result(
    state: EvaluationState,
    records: list[CaseRecord],
    environment: Environment,
    roofline: Roofline | None,
    private_folders: Collection[Path],
) -> ProvisionalResult:
    """Return the result of a submission that passed every check."""
    scores = score_cases(records, state.problem.declaration, roofline)
    if scores.degenerate and state.rules.strict:
        scores = replace(scores, score=None, score_unbounded=None)
    is_standard = (
        state.task.request.problem is not None
        and state.rules.are_standard
        and not any(record.is_cast for record in records)
    )
    return ProvisionalResult(
        verdict=Verdict.ACCEPTED,
        message=_about_small_sizes(state)
        + _describe(scores, records, environment, state.rules.other_baselines),
        ranked=is_standard and scores.time_us is not None and not scores.degenerate,
        environment=environment,
        notes=state.notes,
        **vars(scores),
        **_common_fields(state, private_folders),
    )


def refused_result(
    state: EvaluationState, refusal: Refusal, environment: Environment, private_folders: Collection[Path]
) -> ProvisionalResult:
    """Return the result of an evaluation that ended early. Its message has no path under those folders."""
    message = _about_small_sizes(state) + without_paths(str(refusal), private_folders)
    return _with_fields(
        ProvisionalResult.refusal(refusal.verdict, message, environment),
        decoy=isinstance(refusal, NoOwnKernel),
        failed_case=None
        if refusal.case is None
        else FailedCase(index=refusal.case, mismatch=refusal.mismatch),
        memory_fault=refusal.is_memory_fault,
        suspects=state.suspects,
        **_common_fields(state, private_folders),
    )


def error_result(verdict: Verdict, message: str, environment: Environment) -> ProvisionalResult:
    """Return a result that reports nothing of the submission, because the problem or the host is at fault."""
    return ProvisionalResult.refusal(verdict, message, environment)


def out_of_attempts_result(reason: str) -> WorkerResult:
    """Return the `system_error` that follows the last failed attempt."""
    return WorkerResult(**dict(attempts_exhausted_result(reason)))


def with_queue_time(result: R, waited_s: float) -> R:
    """Return the result with `waited_s` added to its time in the queue."""
    phases = result.phases or Phases()
    queue_s = round(phases.queue_s + waited_s, 4)
    return _with_fields(result, phases=Phases(**dict(phases) | {"queue_s": queue_s}))


def with_diagnosis(result: R, diagnosis: Diagnosis, spent: Phases) -> R:
    """Return the result with a diagnosis, and with the time that was spent on that."""
    diagnose_s = round(spent.build_s + spent.verify_s, 4)
    phases = Phases(**dict(result.phases or Phases()) | {"diagnose_s": diagnose_s})
    return with_queue_time(_with_fields(result, diagnosis=diagnosis, phases=phases), spent.queue_s)


def _with_fields(result: R, **fields: object) -> R:
    """Return a copy with other values in these fields. Unlike `model_copy`, it validates them."""
    return type(result).model_validate(dict(result) | fields)


def _common_fields(state: EvaluationState, private_folders: Collection[Path]) -> dict[str, Any]:
    """Return the fields that a result has whatever its verdict."""
    return {
        "problem_version": state.small.version if state.small else state.problem.version,
        "small_sizes": state.small.sizes if state.small else {},
        "loaded": state.is_loaded,
        "extensions": state.extensions,
        "phases": state.budgets.phase_timer.read(),
        "output": end_of_output(state.output, private_folders),
        "missing_backends": state.missing_backends,
        **_judged_code(state),
    }


def _about_small_sizes(state: EvaluationState) -> str:
    """Return the start of the message, if the problem was made smaller."""
    if state.small is None:
        return ""
    return (
        f"Judged on a CPU at smaller sizes than the problem's own: {describe_case(state.small.sizes)[:300]}. "
    )


def _judged_code(state: EvaluationState) -> dict[str, Any]:
    """Return the fields that say which code was taken from the request's source."""
    request, extracted = state.task.request, state.extracted
    if extracted is None or request.source_path is None:
        return {}
    if extracted.part is not None:
        return {"extracted_code": extracted.part}
    if state.source != request.source:  # A GPU MODE header has changed it.
        return {"extracted_code": extracted.code.files[request.source_path].lstrip("\n")}
    return {"code_is_source": True}


def _describe(
    scores: Scores, records: list[CaseRecord], environment: Environment, requested_baselines: Collection[str]
) -> str:
    """Return the message of an accepted result."""
    sentences = [f"Correct on all {sum(case.calls_checked for case in scores.cases)} calls."]
    if scores.time_us is not None:
        sentences.append(
            f"{scores.time_us:,.1f} µs against {scores.baseline_us:,.1f} µs for "
            f"{str(scores.baseline)[:100]}: {scores.speedup:.3g}x."
        )
        if passes := scores.passes:
            sentences.append(
                f"Forward: {passes.forward_us:,.1f} µs against {passes.baseline_forward_us:,.1f} µs. "
                f"Backward: {passes.backward_us:,.1f} µs against {passes.baseline_backward_us:,.1f} µs."
            )
        missing = [name for name in requested_baselines if name not in (scores.speedups or {})]
        sentences += [f"The baseline {name} could not run." for name in missing]
        if environment.device == "cpu":
            sentences.append(
                "Timed on the CPU, where Triton is interpreted: this says nothing of speed on a GPU."
            )
        elif host_bound := next(filter(None, map(_describe_host_bound, records)), None):
            sentences.append(host_bound)
    if scores.kernels:
        sentences.append(
            f"Own kernels took {scores.own_share:.0%} of the time: {name_kernels(scores.kernels)}."
        )
    if any(record.has_unchecked_gradients for record in records):
        sentences.append("The inputs require gradients, but none was checked. Ask for that with `backward`.")
    if scores.degenerate:
        sentences.append(
            "The problem is degenerate: a constant is the answer to its inputs, so it cannot judge a kernel."
        )
    return " ".join(sentences)


def _describe_host_bound(record: CaseRecord) -> str | None:
    """Return a sentence that says that the case's calls are bound by the host, if they are."""
    host_us = median(record.host_us or [0])
    kernels_us = sum(kernel.time_us for kernel in average_kernels(record.profiles))
    has_backward = any(kernel.in_backward for call in record.profiles for kernel in call)
    if host_us <= _HOST_BOUND_FACTOR * kernels_us + _HOST_BOUND_US * (1 + has_backward):
        return None
    case = f" ({describe_case(record.parameters)[:100]})" if record.parameters else ""
    return (
        f"A call{case} is bound by the host: "
        f"it takes {host_us:,.0f} µs there, and its kernels take {kernels_us:,.1f} µs."
    )
