"""KernelGYM's request and result formats, and their conversion to and from ours."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field, JsonValue

from kerneljudge.models.base import Model
from kerneljudge.models.results import Result, Verdict
from kerneljudge.models.submissions import Source, Status, Submission, SubmissionRequest

TaskStatus = Literal["pending", "processing", "completed", "failed", "timeout"]
_Code = Annotated[Source, Field(min_length=10)]

_UNMEASURED_MS = -1.0
_COMPILED_REFERENCES = ("torch_compile", "torch-compile", "compile")
_DEGENERATE = "A constant is the answer to the reference's inputs, so the task cannot tell right from wrong."
_ERROR_CODES = {
    Verdict.WRONG_ANSWER: "CORRECTNESS_ERROR",
    Verdict.RULE_VIOLATION: "CORRECTNESS_ERROR",
    Verdict.COMPILE_ERROR: "COMPILATION_ERROR",
    Verdict.RUNTIME_ERROR: "RUNTIME_ERROR",
    Verdict.TIMEOUT: "TIMEOUT_ERROR",
    Verdict.RESOURCE_LIMIT: "RESOURCE_ERROR",
    Verdict.INVALID_SUBMISSION: "VALIDATION_ERROR",
    Verdict.PROBLEM_ERROR: "VALIDATION_ERROR",
    Verdict.UNSUPPORTED: "SYSTEM_ERROR",
    Verdict.SYSTEM_ERROR: "SYSTEM_ERROR",
}


class GymRequest(Model):
    """A KernelGYM task. Other fields are ignored, since the judge decides how often to check and to time."""

    task_id: str = Field(min_length=1, max_length=100)
    reference_code: _Code
    kernel_code: _Code
    backend: Literal["triton", "cuda", "load_inline", "cuda_agent", "tvm_ffi", "auto"] = "triton"
    """It changes nothing, since the code itself shows which back end it uses."""
    entry_point: str = Field(default="Model", pattern=r"^[A-Za-z_]\w{0,99}$")
    workflow: Literal["kernelbench"] | None = None
    timeout: float = Field(default=300, ge=10, le=3600)
    force_refresh: bool = False
    reference_backend: str | None = None
    measure_performance: bool | None = None
    run_performance: bool | None = None
    enable_triton_detection: bool | None = None
    run_triton_detection: bool | None = None

    def as_submission(self) -> SubmissionRequest:
        return SubmissionRequest(
            source=self.kernel_code,
            reference=self.reference_code,
            entry=self.entry_point,
            mode="score" if _is_enabled(self.run_performance, self.measure_performance) else "verify",
            require_own_kernel=_is_enabled(self.run_triton_detection, self.enable_triton_detection),
            allow_tf32=True,  # KernelGYM's tolerance is 1e-2, which Triton's default `tl.dot` meets.
            baseline="compile" if (self.reference_backend or "").lower() in _COMPILED_REFERENCES else None,
            submitter="kernelgym",
            timeout_s=self.timeout,
            fresh=self.force_refresh,
        )


class GymStatus(Model):
    """A task's status, in KernelGYM's format."""

    task_id: str
    status: TaskStatus
    error_message: str | None = None
    """Why the task failed. For any status but `completed`, KernelGYM's client shows the model only this."""
    error_code: str | None = None


class GymResult(GymStatus):
    """A task's result. It is kept small, since KernelGYM's client puts all of it into the next prompt."""

    compiled: bool | None = None
    correctness: bool | None = None
    decoy_kernel: bool | None = None
    reference_runtime: float = _UNMEASURED_MS
    kernel_runtime: float = _UNMEASURED_MS
    speedup: float = 0.0
    metadata: dict[str, JsonValue] = {}
    submitted_at: datetime
    completed_at: datetime | None
    processing_time: float | None


def status_of(task_id: str, submission: Submission) -> GymStatus:
    if submission.status is Status.CANCELLED:
        return GymStatus(task_id=task_id, status="failed", error_message="The task was cancelled.")
    if (result := submission.result) is None:
        return GymStatus(
            task_id=task_id, status="processing" if submission.status is Status.RUNNING else "pending"
        )
    if result.degenerate:  # Like any problem that cannot judge, it gives every sample the same reward.
        return GymStatus(
            task_id=task_id, status="failed", error_message=_DEGENERATE, error_code="VALIDATION_ERROR"
        )
    if result.is_accepted:
        return GymStatus(task_id=task_id, status="completed")
    has_run = result.loaded and result.verdict.blames_submission
    return GymStatus(
        task_id=task_id,
        status="timeout" if result.verdict is Verdict.TIMEOUT else "completed" if has_run else "failed",
        error_message=result.message,
        error_code=_ERROR_CODES[result.verdict],
    )


def result_of(task_id: str, submission: Submission) -> GymResult:
    started, finished = submission.created_at, submission.finished_at
    return GymResult.model_validate(
        {
            **status_of(task_id, submission).model_dump(),
            **(_result_fields(submission.result) if submission.result else {}),
            "submitted_at": started,
            "completed_at": finished,
            "processing_time": finished and round((finished - started).total_seconds(), 3),
        }
    )


def _result_fields(result: Result) -> dict[str, object]:
    """Returns the fields of `GymResult` that come from the result."""
    own = [kernel for kernel in result.kernels if kernel.own]
    return {
        "compiled": result.loaded,
        "correctness": result.is_accepted or result.decoy,
        "decoy_kernel": result.decoy,
        "reference_runtime": _ms(result.baseline_us),
        "kernel_runtime": _ms(result.time_us),
        "speedup": 0 if result.degenerate else round(result.speedup or 0, 6),
        "metadata": {
            "verdict": result.verdict.value,
            "hardware": result.environment and result.environment.hardware,
            "num_custom_kernels": len(own),
            "num_total_kernels": len(result.kernels),
            "custom_kernel_cuda_time_in_profiling_us": round(sum(kernel.time_us for kernel in own), 2),
            "total_kernel_run_time_in_profiling_us": round(sum(k.time_us for k in result.kernels), 2),
            **({"summary": result.message} if result.is_accepted else {}),
        },
    }


def _ms(time_us: float | None) -> float:
    return _UNMEASURED_MS if time_us is None else round(time_us / 1000, 6)


def _is_enabled(preferred: bool | None, fallback: bool | None) -> bool:
    """Resolves two options that KernelGYM has for one thing. If neither is given, it is on."""
    return fallback is not False if preferred is None else preferred
