"""What an evaluation answers."""

from enum import StrEnum
from statistics import geometric_mean
from typing import Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from kerneljudge.models.base import Model

MAX_MESSAGE_CHARS = 2000
LEAST_MARGIN = 0.005
"""Evaluations of one kernel differ by about this share, however tight the samples of each."""

Device = Literal["cuda", "cpu"]
Precision = Literal["fp32", "fp16", "bf16"]
Headers = Literal["thin", "real"]
GpuBaseline = Literal["eager", "tf32", "compile"]
"""The reference as it stands, with TF32 allowed, and under `torch.compile`."""
Baseline = Literal[GpuBaseline, "cpu"]
Parameters = dict[str, bool | int | float | str | list[int]]


class Verdict(StrEnum):
    ACCEPTED = "accepted"
    WRONG_ANSWER = "wrong_answer"
    COMPILE_ERROR = "compile_error"
    RUNTIME_ERROR = "runtime_error"
    RULE_VIOLATION = "rule_violation"
    TIMEOUT = "timeout"
    RESOURCE_LIMIT = "resource_limit"
    INVALID_SUBMISSION = "invalid_submission"
    UNSUPPORTED = "unsupported"
    PROBLEM_ERROR = "problem_error"
    SYSTEM_ERROR = "system_error"

    @property
    def blames_submission(self) -> bool:
        return self not in ("accepted", "unsupported", "problem_error", "system_error")

    @property
    def judges_submission(self) -> bool:
        """Whether it says anything of the submission, for it or against it."""
        return self is Verdict.ACCEPTED or self.blames_submission


class Environment(Model):
    """Where a result was obtained."""

    hardware: str
    """The GPU's name, or `cpu`. Each has its own leaderboard."""
    device: Device
    timer: Literal["cuda_context_events", "outside_wall_clock"]
    sandbox: list[str]
    """The layers of confinement that were in force."""
    versions: dict[str, str]
    """Of kerneljudge and its `evaluator`, Python, torch and Triton, and on a GPU of CUDA and the driver."""


class KernelTime(Model):
    """A kernel that was seen to run during the submission's calls."""

    name: str
    own: bool
    """Whether the submission wrote it, rather than a library or `torch.compile`."""
    launches: float
    """In one call, on average."""
    time_us: float
    """Of those launches together."""


class Extension(Model):
    """One `load_inline` call of the submission's."""

    name: str
    headers: Headers
    """`thin` if it was compiled against the facade, `real` if against torch's own headers."""
    reason: str | None = None
    """What the real headers were needed for."""
    cached: bool = False
    """Whether it had been built before."""


class Phases(Model):
    """Where the time from submission to verdict went."""

    queue_s: float = 0
    """Waiting for a worker, for a turn to compile or for the device."""
    build_s: float = 0
    """Compiling extensions and Triton kernels."""
    verify_s: float = 0
    """Starting the processes, loading the submission and checking it."""
    time_s: float = 0
    """Timing it and its baseline, and auditing that time."""


class Spread(Model):
    """Of a case's timed calls."""

    mean_us: float
    std_us: float
    min_us: float
    max_us: float


class CaseResult(Model):
    """One size of a problem that the submission passed. What was not measured is null."""

    parameters: Parameters
    calls_checked: int
    max_abs_error: float
    tolerance_used: float | None = None
    """The largest error as a share of what was allowed for its element."""
    own_share: float | None = None
    """The share of the device's time that the submission's own kernels took."""
    time_us: PositiveFloat | None = None
    """Median time of one call."""
    interval_us: tuple[float, float] | None = None
    """95% confidence interval of `time_us`; the samples' range if there are fewer than six."""
    spread: Spread | None = None
    outside_time_us: float | None = None
    """One call by the clock outside the submission's process."""
    outside_resolution_us: float | None = None
    """By how much a call's GPU work could exceed `time_us` before that clock would object."""
    baseline_us: PositiveFloat | None = None
    baseline_interval_us: tuple[float, float] | None = None
    speedup: PositiveFloat | None = None
    speedups: dict[str, PositiveFloat] | None = None
    """The speed-up over each baseline that was timed, by name. The one scored against comes first."""
    samples: int | None = None
    tflops: float | None = None
    gb_per_s: float | None = None
    roofline_share: float | None = None
    """The least time that the card's peak rates allow for the case's work, as a share of `time_us`."""
    bound_by: Literal["compute", "memory"] | None = None
    """Which of the two rates sets that least time."""
    sm_clock_mhz: tuple[int, int] | None = None
    """Lowest and highest clock seen while timing."""
    throttled_by: list[str] | None = None
    """Why the GPU lowered its clock while timing; empty if it did not."""


class Result(Model):
    """A verdict and its measurements. Over several cases, times and speed-up are geometric means."""

    verdict: Verdict
    message: str = Field(max_length=MAX_MESSAGE_CHARS)
    score: float | None
    """By the problem's rule if accepted and timed, 0 for the submission's own fault, otherwise null."""
    score_unbounded: float | None = None
    """If accepted and timed: the score before the problem's rule limits it."""
    speedup: PositiveFloat | None = None
    time_us: PositiveFloat | None = None
    baseline_us: PositiveFloat | None = None
    baseline: str | None = None
    """The name of the baseline that `speedup` and `score` are measured against."""
    speedups: dict[str, PositiveFloat] | None = None
    """The speed-up over each baseline that could be timed in every case, by name."""
    timing_verified: bool | None = None
    """Whether a clock outside the submission's process saw and resolved each case's time."""
    own_share: float | None = None
    """The share of the device's time that the submission's own kernels took, in its lowest case."""
    kernels: list[KernelTime] = []
    """The slowest first, averaged over the cases."""
    loaded: bool = False
    """Whether the submission's file was imported and had its entry. If not, it never ran a call."""
    decoy: bool = False
    """Whether it was refused because a call with right outputs ran no kernel of its own."""
    degenerate: bool = False
    """Whether a constant is the answer to the problem's inputs. Such a result is not ranked."""
    ranked: bool = False
    """Whether the result can appear on a leaderboard."""
    problem_version: str | None = None
    cases: list[CaseResult] = []
    environment: Environment | None = None
    extensions: list[Extension] = []
    phases: Phases | None = None
    cached: bool = False
    """Whether this repeats the result of an equal submission by the same team. Its `phases` are its own."""
    cached_from: str | None = None
    """The id of the evaluation that it repeats."""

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
        return self.verdict is Verdict.ACCEPTED

    @property
    def device_s(self) -> float:
        """The time of verifying and timing, in which it had the device or a share of it."""
        return max(self.phases.verify_s + self.phases.time_s, 0) if self.phases else 0

    def speedup_interval(self) -> tuple[float, float] | None:
        """From the 95% intervals of the cases' times and baselines, each taken at its far end."""
        if self.speedup is None:
            return None
        lows, highs = [], []
        for case in self.cases:
            own, baseline = case.interval_us, case.baseline_interval_us
            if own and baseline and min(*own, *baseline) > 0:
                lows.append(baseline[0] / own[1])
                highs.append(baseline[1] / own[0])
        low, high = (geometric_mean(ends or [self.speedup]) for ends in (lows, highs))
        return min(low, self.speedup * (1 - LEAST_MARGIN)), max(high, self.speedup * (1 + LEAST_MARGIN))

    def is_worse_than(self, other: "Result") -> bool:
        """For two measurements of one submission. One that lacks a score is not worse."""
        if self.score is None or other.score is None:
            return False
        return (self.score, self.speedup or 0) < (other.score, other.speedup or 0)

    def after_waiting(self, waited_s: float) -> Self:
        """With that much more time in the queue."""
        phases = self.phases or Phases()
        phases = phases.model_copy(update={"queue_s": round(phases.queue_s + waited_s, 4)})
        return self.model_copy(update={"phases": phases})

    @classmethod
    def refusal(cls, verdict: Verdict, message: str, environment: Environment | None = None) -> Self:
        """Any result but an accepted one, with the score that goes with its verdict."""
        if len(message) > MAX_MESSAGE_CHARS:
            message = message[: MAX_MESSAGE_CHARS - 1] + "…"
        score = 0.0 if verdict.blames_submission else None
        return cls(verdict=verdict, message=message, score=score, environment=environment)
