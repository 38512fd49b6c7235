"""The messages between the worker and the referee.

A request can bring its own reference, which then runs in the referee, so the worker validates these too. "The
prepared calls" are those of the latest `PrepareCalls` or `PrepareCalibration`.
"""

from typing import Annotated, Literal, get_args

from pydantic import Field, NonNegativeFloat, TypeAdapter

from kerneljudge.models.base import Model
from kerneljudge.models.results import GpuBaseline, Parameters, Precision
from kerneljudge_problems import Problem
from kerneljudge_problems.check_report import CaseFindings
from kerneljudge_problems.declaration import Arrangement
from kerneljudge_sandbox.ipc.candidate_messages import (
    ConstructModule,
    DimensionOrder,
    Done,
    Microseconds,
    RunCalls,
    RunMode,
)

Times = Annotated[list[Microseconds], Field(min_length=1)]
Variant = Literal["given", "signed", "negative", "large", "small", "spiked"]
"""An input variant: how a call's inputs are derived from those that the problem draws."""
VARIANTS: tuple[Variant, ...] = tuple(variant for variant in get_args(Variant) if variant != "given")


class PrepareCalibration(Model):
    """An instruction to prepare calls of almost no work, for a candidate that has no submission yet."""

    kind: Literal["prepare_calibration"] = "prepare_calibration"
    calls: int
    run_mode: RunMode


class LoadProblem(Model):
    """An instruction to import the problem, with the options that hold for the whole evaluation."""

    kind: Literal["load_problem"] = "load_problem"
    source: str
    problem: Problem
    checks: Literal["strict", "kernelbench"]
    seed: str
    """The secret from which all other seeds are derived."""
    precision: Precision | None = None
    baseline: GpuBaseline | None = None
    """The baseline to score against, if it is not the first of the problem's own."""
    other_baselines: list[GpuBaseline] = []
    """Baselines that are only timed and reported."""


class BeginCase(Model):
    """An instruction to start a case, and construct the reference for it."""

    kind: Literal["begin_case"] = "begin_case"
    parameters: Parameters
    arrangement: Arrangement = "given"
    share_weights: bool = False
    """Whether to send the reference's weights to the candidate."""


class PrepareCalls(Model):
    """An instruction to draw new inputs for some calls, and run the reference on them.

    The inputs go into the arena at once, unless the calls are audited.
    """

    kind: Literal["prepare_calls"] = "prepare_calls"
    variants: list[Variant]
    """The input variant of each call."""
    run_mode: RunMode


class StartAudit(Model):
    """An instruction to time the prepared calls by the outside clock.

    The referee replies at once, and stops early if another instruction arrives.
    """

    kind: Literal["start_audit"] = "start_audit"


class StartSpotCheck(Model):
    """An instruction to time the prepared calls by the sync flags of the candidate's timer.

    The referee replies at once, and stops early if another instruction arrives.
    """

    kind: Literal["start_spot_check"] = "start_spot_check"


class CheckOutputs(Model):
    """An instruction to compare the candidate's outputs with those expected of the prepared calls."""

    kind: Literal["check_outputs"] = "check_outputs"
    dimension_orders: list[list[DimensionOrder]] = []
    """For audited calls, the order in memory of each output's dimensions, as the candidate reported it."""


class CheckAtHighPrecision(Model):
    """An instruction to repeat a failed check, against the reference run at higher precision."""

    kind: Literal["check_at_high_precision"] = "check_at_high_precision"


class TimeRefereeOverhead(Model):
    """An instruction to time the referee's own part in an audit of the last prepared call."""

    kind: Literal["time_referee_overhead"] = "time_referee_overhead"


class ProbeContention(Model):
    """An instruction to look for signs that another process is using the GPU."""

    kind: Literal["probe_contention"] = "probe_contention"


class WarmBaselines(Model):
    """An instruction to make each baseline's slow first call, on the inputs of the first prepared call."""

    kind: Literal["warm_baselines"] = "warm_baselines"


class TimeOnHost(Model):
    """An instruction to time the reference on the CPU, on the inputs of the first prepared call."""

    kind: Literal["time_on_host"] = "time_on_host"


class InspectCase(Model):
    """An instruction to find out how well the case tells right from wrong. There is no submission."""

    kind: Literal["inspect_case"] = "inspect_case"
    with_baselines: bool


class CaseInspected(Model):
    """The reply to `InspectCase`."""

    kind: Literal["case_inspected"] = "case_inspected"
    findings: CaseFindings


class TimedOnHost(Model):
    """The reply to `TimeOnHost`."""

    kind: Literal["timed_on_host"] = "timed_on_host"
    times_us: list[Microseconds]
    """The time of each call. Empty if the reference cannot run on the CPU."""


class ProblemLoaded(Model):
    """The reply to `LoadProblem`."""

    kind: Literal["problem_loaded"] = "problem_loaded"
    public_code: str
    """The part of the problem's code that a candidate may see."""
    default_dtype: Literal["float16", "bfloat16", "float32", "float64"]


class CaseBegun(Model):
    """The reply to `BeginCase`.

    The descriptors of the shared memory that `constructor` lists come with it.
    """

    kind: Literal["case_begun"] = "case_begun"
    constructor: ConstructModule | None
    """The instruction to pass on to the candidate, or None if the problem's entry is a function."""
    has_weights: bool
    flops: NonNegativeFloat | None
    bytes_moved: NonNegativeFloat | None


class CallsPrepared(Model):
    """The reply to `PrepareCalls` and `PrepareCalibration`.

    The descriptors of the shared memory that `run` lists come with it.
    """

    kind: Literal["calls_prepared"] = "calls_prepared"
    run: RunCalls
    """The instruction to pass on to the candidate."""
    used_bytes: int
    """How much of the arena the calls take."""
    variants: list[Variant]
    """The input variant of each call. `given` replaces one that does not suit the problem."""
    baselines_us: dict[str, Times] = {}
    """For timed calls, each baseline's times. The one that is scored against comes first."""
    is_cast: bool = False
    """Whether the request's precision has changed the type of an input or a weight."""


class ClockReading(Model):
    """One call's time by the outside clock, from revealing its inputs until the referee has its outputs."""

    elapsed_us: Microseconds
    revealing_us: Microseconds
    """The part of that time which went on revealing the inputs."""
    answering_us: NonNegativeFloat
    """The longest that the referee can have taken to ask for the outputs, once they were finished."""
    queued: bool
    """Whether the candidate says that all of its work was queued before the inputs came."""
    copied: bool
    """Whether the candidate says that it had to copy its large outputs."""


class RefereeOverhead(Model):
    """The reply to `TimeRefereeOverhead`: what the outside clock reads with no candidate to wait for."""

    kind: Literal["referee_overhead"] = "referee_overhead"
    total_us: Microseconds
    revealing_us: Microseconds
    small_copy_us: NonNegativeFloat
    """The time to copy the outputs that are too small for the output pool."""
    large_copy_us: NonNegativeFloat
    """The time to copy the other outputs."""


class ContentionProbed(Model):
    """The reply to `ProbeContention`."""

    kind: Literal["contention_probed"] = "contention_probed"
    waiting_us: NonNegativeFloat
    """The time spent waiting for the GPU, which first gives another process's kernel a whole time slice."""
    flushing_us: Microseconds
    """The time to flush the cache, which another process's copies lengthen."""


class CheckPassed(Model):
    """The reply to a check that every call has passed."""

    kind: Literal["check_passed"] = "check_passed"
    max_abs_error: NonNegativeFloat
    """The largest error in the calls with the problem's own inputs."""
    tolerance_used: NonNegativeFloat | None
    """The largest share of its tolerance that an element used, or None if the problem's checker judged."""
    degenerate: bool
    """Whether a constant would have passed all of the case's calls so far with the problem's own inputs."""
    changing_bytes: NonNegativeFloat
    """How much of the output differs from call to call, if there is only one output."""
    readings: list[ClockReading] = []
    """For audited calls, the outside clock's reading of each."""
    spot_check_us: list[NonNegativeFloat] = []
    """For spot-checked calls, the least time that can have passed between each one's two timer flags."""


class CheckFailed(Model):
    """The reply to a check that a call has failed."""

    kind: Literal["check_failed"] = "check_failed"
    fault: Literal["wrong_answer", "rule_violation"]
    message: str


class InstructionFailed(Model):
    """The reply when the referee could not carry out an instruction."""

    kind: Literal["instruction_failed"] = "instruction_failed"
    cause: Literal["problem", "memory", "referee"]
    message: str


RefereeInstruction = (
    PrepareCalibration
    | LoadProblem
    | BeginCase
    | PrepareCalls
    | StartAudit
    | StartSpotCheck
    | CheckOutputs
    | CheckAtHighPrecision
    | TimeRefereeOverhead
    | ProbeContention
    | WarmBaselines
    | TimeOnHost
    | InspectCase
)
RefereeReply = (
    Done
    | ProblemLoaded
    | CaseBegun
    | CallsPrepared
    | RefereeOverhead
    | ContentionProbed
    | TimedOnHost
    | CaseInspected
    | CheckPassed
    | CheckFailed
    | InstructionFailed
)

REFEREE_INSTRUCTION: TypeAdapter[RefereeInstruction] = TypeAdapter(
    Annotated[RefereeInstruction, Field(discriminator="kind")]
)
REFEREE_REPLY: TypeAdapter[RefereeReply] = TypeAdapter(Annotated[RefereeReply, Field(discriminator="kind")])
