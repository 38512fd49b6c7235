"""The result of an evaluation: its verdict, score and measurements."""

from enum import StrEnum
from statistics import geometric_mean
from typing import Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from kerneljudge.models.base import Model
from kerneljudge.models.cases import CaseResult, FailedCase, Parameters, Passes
from kerneljudge.models.diagnoses import Diagnosis, KernelResources

MAX_MESSAGE_CHARS = 2000
MAX_OUTPUT_CHARS = 2000
MIN_RELATIVE_MARGIN = 0.005
"""The relative difference to expect between evaluations of one kernel, however tight each one's samples."""
_KERNELS_DESCRIBED = 3

Device = Literal["cuda", "cpu"]
Precision = Literal["fp32", "fp16", "bf16"]
Checks = Literal["strict", "kernelbench", "sol"]
"""Whose rule decides a verdict: ours, KernelBench's, or that of SOL-ExecBench and flashinfer-bench."""
Headers = Literal["thin", "real"]
"""What an extension was compiled against: our thin headers, or torch's real ones."""
GpuBaseline = Literal["eager", "tf32", "compile"]
"""How the reference is run as a baseline: as it is, with TF32 allowed, or under `torch.compile`."""
Baseline = Literal[GpuBaseline, "cpu"]


class Verdict(StrEnum):
    """The outcome of judging a submission.

    `unsupported`, `problem_error` and `system_error` are not the submission's fault, and have no score. Every
    other verdict but `accepted` scores 0.
    """

    ACCEPTED = "accepted"
    """The outputs were right in every call."""
    WRONG_ANSWER = "wrong_answer"
    """An output had the wrong values, shape, dtype or device."""
    COMPILE_ERROR = "compile_error"
    """The Python file, a `load_inline` extension or a Triton kernel did not compile."""
    RUNTIME_ERROR = "runtime_error"
    """The submission raised an exception, crashed, used an illegal address or exited."""
    RULE_VIOLATION = "rule_violation"
    """The submission broke a rule, for example by running no kernel of its own or by changing an input."""
    TIMEOUT = "timeout"
    """Running or compiling took too long."""
    RESOURCE_LIMIT = "resource_limit"
    """The submission exceeded a limit on memory, processes, scratch space, output or extensions."""
    INVALID_SUBMISSION = "invalid_submission"
    """The required class or function is missing, a header is faulty, or it is unclear which code is meant."""
    UNSUPPORTED = "unsupported"
    """No worker has the requested hardware, or the worker lacks the compiler."""
    PROBLEM_ERROR = "problem_error"
    """The problem's own code failed."""
    SYSTEM_ERROR = "system_error"
    """The service failed in every attempt."""

    @property
    def blames_submission(self) -> bool:
        """Whether the verdict is a refusal that is the submission's own fault, and so scores 0."""
        return self not in ("accepted", "unsupported", "problem_error", "system_error")

    @property
    def judges_submission(self) -> bool:
        """Whether the verdict says anything about the submission: it is accepted, or it is at fault."""
        return self is Verdict.ACCEPTED or self.blames_submission


class Environment(Model):
    """The hardware and software on which a result was obtained."""

    hardware: str
    """The GPU's name, or `cpu`. Each name has its own leaderboards."""
    device: Device
    """The kind of device that ran the submission."""
    timer: Literal["cuda_context_events", "outside_wall_clock"]
    """The clock outside the submission's process that timed it: CUDA events, or on a CPU a wall clock."""
    sandbox: list[str]
    """The layers of confinement that were active, such as `landlock` and `seccomp`."""
    versions: dict[str, str]
    """The versions of kerneljudge, its `evaluator`, Python, torch, Triton and, on a GPU, CUDA and the driver.

    The worker's optional back ends are listed too.
    """


class KernelTime(Model):
    """A kernel that ran during the submission's calls, and the time that it took."""

    name: str
    """The kernel's name."""
    own: bool
    """Whether the submission wrote the kernel, rather than a library or `torch.compile`."""
    launches: float
    """The average number of launches in one call."""
    time_us: float
    """The total time of those launches, in microseconds."""
    in_backward: bool = False
    """Whether the launches were in the backward pass."""
    resources: KernelResources | None = None
    """For an own kernel on a GPU, the registers, shared memory, grid and more of its slowest launch."""


class Extension(Model):
    """A C++ or CUDA extension that the submission built with `load_inline` or `load`."""

    name: str
    """The name that the submission gave the extension."""
    headers: Headers
    """`thin` if it was compiled against the thin headers, or `real` if against torch's own, which is slower.
    """
    reason: str | None = None
    """What the extension needed torch's real headers for. Null if it did not need them."""
    cached: bool = False
    """Whether an earlier build was reused."""


class Phases(Model):
    """A breakdown of the time from submission to verdict."""

    queue_s: float = 0
    """Seconds spent waiting for a worker, for a turn to compile or for the device."""
    build_s: float = 0
    """Seconds spent compiling extensions and kernels."""
    verify_s: float = 0
    """Seconds spent starting the processes, loading the submission and checking its outputs."""
    time_s: float = 0
    """Seconds spent timing the submission and its baselines."""
    diagnose_s: float = 0
    """Seconds spent on what the request's `diagnose` asked for."""


class Result(Model):
    """A verdict with its score and measurements.

    Over several cases, times and speed-ups are geometric means. Whatever was not measured is null.
    """

    verdict: Verdict
    """Whether the submission was accepted and, if not, the kind of failure."""
    message: str = Field(max_length=MAX_MESSAGE_CHARS)
    """What happened, for a person or a model to read.

    Its wording may change, so programs should use `verdict`.
    """
    score: float | None
    """The score by the problem's rule if accepted and timed, 0 if the submission is at fault, otherwise null.

    It is null too if the problem is `degenerate`. A training loop should skip null scores, and not count them
    as 0.
    """
    score_unbounded: float | None = None
    """The score before the problem's rule limits it to a range. Null unless accepted and timed."""
    speedup: PositiveFloat | None = None
    """The baseline's time divided by the submission's. Above 1, the submission is faster."""
    time_us: PositiveFloat | None = None
    """The time of one call of the submission, in microseconds. With `backward`, a call is both passes."""
    passes: Passes | None = None
    """With `backward`, the time of each pass."""
    host_us: float | None = None
    """The time that the host spends in one call, in microseconds. It is for information, and never scored."""
    baseline_us: PositiveFloat | None = None
    """The time of one call of the baseline, in microseconds."""
    baseline: str | None = None
    """The name of the baseline that `speedup` and `score` are measured against."""
    speedups: dict[str, PositiveFloat] | None = None
    """The speed-up over each baseline that could be timed in every case, by name."""
    timing_verified: bool | None = None
    """True for a timed result. Only one of an earlier release can have false, and it awaits a re-score."""
    own_share: float | None = None
    """The share of the device's time that the submission's own kernels took, in the case where it is lowest.
    """
    kernels: list[KernelTime] = []
    """The kernels that ran, the slowest first, with figures averaged over the cases."""
    loaded: bool = False
    """Whether the submission was imported and defined the required class or function.

    If not, it was never called.
    """
    decoy: bool = False
    """Whether the submission was refused because a call gave right outputs without a kernel of its own."""
    degenerate: bool = False
    """Whether a constant is the right answer for the problem's inputs. It then has no score and no rank."""
    ranked: bool = False
    """Whether the result can appear on a leaderboard."""
    problem_version: str | None = None
    """The version of the problem that the submission was judged on."""
    small_sizes: Parameters = {}
    """The sizes that replaced a KernelBench problem's own, by name, because it was judged on a CPU."""
    cases: list[CaseResult] = []
    """The measurements for each scored case, if the submission was accepted."""
    failed_case: FailedCase | None = None
    """The scored case in which the submission was refused. Null if it failed elsewhere, or not at all."""
    environment: Environment | None = None
    """The hardware and software that judged the submission. Null if no worker did."""
    extensions: list[Extension] = []
    """The extensions that the submission built with `load_inline` or `load`."""
    phases: Phases | None = None
    """A breakdown of the time from submission to verdict."""
    output: str = Field(default="", max_length=MAX_OUTPUT_CHARS)
    """The end of what the submission printed, from Python, C++ or the device, before any hidden case."""
    notes: list[str] = []
    """Remarks on an accepted submission's behaviour that do not affect its verdict."""
    memory_fault: bool = False
    """Whether it was refused for an access outside its tensors. `sanitize` can then find the line."""
    diagnosis: Diagnosis | None = None
    """What the request's `diagnose` has found. Null if it asked for nothing."""
    cached: bool = False
    """Whether the result was copied from an identical submission by the same team. `phases` is not copied."""
    cached_from: str | None = None
    """The id of the evaluation that a cached result was copied from."""

    @model_validator(mode="after")
    def _score_follows_verdict(self) -> Self:
        if self.verdict is not Verdict.ACCEPTED:
            expected = 0 if self.verdict.blames_submission else None
            if self.score != expected or self.time_us is not None or self.speedup is not None:
                raise ValueError(f"a result of {self.verdict} has score {expected} and no time")
        if self.ranked and None in (self.score, self.speedup, self.time_us, self.environment):
            raise ValueError("a ranked result has a score, a time and an environment")
        return self

    @property
    def is_accepted(self) -> bool:
        """Whether the verdict is `accepted`."""
        return self.verdict is Verdict.ACCEPTED

    @property
    def device_s(self) -> float:
        """The seconds of verifying, timing and diagnosing, for which the evaluation used the device."""
        phases = self.phases or Phases()
        return max(phases.verify_s + phases.time_s + phases.diagnose_s, 0)

    def feedback(self) -> str:
        """Returns all that helps a model with its next attempt, as text for a prompt."""
        parts = [
            f"Verdict: {self.verdict}. {self.message}",
            *self.describe_resources(),
            *(f"Note: {note}" for note in self.notes),
            self.diagnosis.text if self.diagnosis else "",
            self.output and f"The submission printed:\n{self.output}",
        ]
        return "\n".join(filter(None, parts))

    def describe_resources(self) -> list[str]:
        """Returns a line on the resources of each of the slowest own kernels."""
        own = [(kernel.name, kernel.resources) for kernel in self.kernels if kernel.resources]
        return [f"{name[:70]}: {resources.describe()}." for name, resources in own[:_KERNELS_DESCRIBED]]

    def speedup_interval(self) -> tuple[float, float] | None:
        """Returns the lowest and highest plausible speed-up, or None if the submission was not timed.

        The bounds combine the opposite ends of the 95% intervals of each case's time and its baseline's. Each
        is at least 0.5% away from `speedup`.
        """
        if self.speedup is None:
            return None
        lows, highs = [], []
        for case in self.cases:
            own, baseline = case.interval_us, case.baseline_interval_us
            if own and baseline and min(*own, *baseline) > 0:
                lows.append(baseline[0] / own[1])
                highs.append(baseline[1] / own[0])
        low, high = (geometric_mean(ends or [self.speedup]) for ends in (lows, highs))
        return min(low, self.speedup * (1 - MIN_RELATIVE_MARGIN)), max(
            high, self.speedup * (1 + MIN_RELATIVE_MARGIN)
        )

    def is_worse_than(self, other: "Result") -> bool:
        """Compares two measurements of one submission by score, then speed-up.

        False if either has no score.
        """
        if self.score is None or other.score is None:
            return False
        return (self.score, self.speedup or 0) < (other.score, other.speedup or 0)

    @classmethod
    def refusal(cls, verdict: Verdict, message: str, environment: Environment | None = None) -> Self:
        """Builds a result for any verdict but `accepted`, with that verdict's score.

        A long message is cut.
        """
        if len(message) > MAX_MESSAGE_CHARS:
            message = message[: MAX_MESSAGE_CHARS - 1] + "…"
        score = 0.0 if verdict.blames_submission else None
        return cls(verdict=verdict, message=message, score=score, environment=environment)
