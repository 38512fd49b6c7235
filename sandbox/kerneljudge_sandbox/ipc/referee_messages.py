"""The messages between the worker and the referee.

A request can bring its own reference, which then runs in the referee, so the worker validates these too.
"""

from typing import Annotated, Literal, get_args

from pydantic import Field, NonNegativeFloat, TypeAdapter

from kerneljudge.models.base import Model
from kerneljudge.models.results import GpuBaseline, Parameters, Precision
from kerneljudge_problems import Problem
from kerneljudge_problems.check_report import CaseFindings
from kerneljudge_problems.declaration import Arrangement
from kerneljudge_sandbox.ipc.candidate_messages import (
    Construct,
    DimensionOrder,
    Done,
    Microseconds,
    RunCalls,
    RunMode,
)

Times = Annotated[list[Microseconds], Field(min_length=1)]
Variant = Literal["given", "signed", "negative", "large", "small", "spiked"]
"""How a call's inputs are made from those that the problem draws."""
VARIANTS: tuple[Variant, ...] = tuple(variant for variant in get_args(Variant) if variant != "given")


class PrepareCalibration(Model):
    """Deal some calls of almost no work, to a harness that has not seen the submission yet."""

    kind: Literal["rehearse"] = "rehearse"
    calls: int
    run_mode: RunMode


class LoadProblem(Model):
    kind: Literal["open"] = "open"
    source: str
    problem: Problem
    checks: Literal["strict", "kernelbench"]
    seed: str
    precision: Precision | None = None
    baseline: GpuBaseline | None = None
    """The one to score against, if it is not the first of the problem's own."""
    other_baselines: list[GpuBaseline] = []


class BeginCase(Model):
    kind: Literal["begin_case"] = "begin_case"
    parameters: Parameters
    arrangement: Arrangement = "given"
    share_weights: bool = False


class PrepareCalls(Model):
    """Draw new inputs for some calls and run the reference. They go in the arena now, unless audited."""

    kind: Literal["deal"] = "deal"
    variants: list[Variant]
    run_mode: RunMode


class StartAudit(Model):
    """Answer at once, then serve the calls last dealt under the outside clock, until told something else."""

    kind: Literal["audit"] = "audit"


class StartSpotCheck(Model):
    """Answer at once, then clock the timed calls last dealt by their cues, until told something else."""

    kind: Literal["listen"] = "listen"


class Check(Model):
    """Compare what the candidate has left with what the last deal expects."""

    kind: Literal["check"] = "check"
    orders: list[list[DimensionOrder]] = []


class CheckAtHighPrecision(Model):
    """Check again, against the reference at higher precision."""

    kind: Literal["reconsider"] = "reconsider"


class TimeHandling(Model):
    """Time the referee's own part in an audit of the call last dealt."""

    kind: Literal["time_handling"] = "time_handling"


class ProbeContention(Model):
    """Look for signs that something else is using the GPU."""

    kind: Literal["take_sounding"] = "take_sounding"


class WarmBaselines(Model):
    """Do their slow first calls now, on the inputs last dealt."""

    kind: Literal["warm_baselines"] = "warm_baselines"


class TimeOnHost(Model):
    """Time the reference on the CPU, on the inputs last dealt."""

    kind: Literal["time_on_host"] = "time_on_host"


class Inspect(Model):
    """Find out how well the case tells right from wrong. There is no submission."""

    kind: Literal["inspect"] = "inspect"
    with_baselines: bool


class Inspected(Model):
    kind: Literal["inspected"] = "inspected"
    findings: CaseFindings


class TimedOnHost(Model):
    kind: Literal["timed_on_host"] = "timed_on_host"
    times_us: list[Microseconds]
    """Empty if it cannot run there."""


class ProblemLoaded(Model):
    kind: Literal["opened"] = "opened"
    public_code: str
    default_dtype: Literal["float16", "bfloat16", "float32", "float64"]


class CaseBegun(Model):
    """Comes with the descriptors that its constructor lists."""

    kind: Literal["case_begun"] = "case_begun"
    constructor: Construct | None
    has_weights: bool
    flops: NonNegativeFloat | None
    bytes_moved: NonNegativeFloat | None


class CallsPrepared(Model):
    """Comes with the descriptors that its run lists."""

    kind: Literal["dealt"] = "dealt"
    run: RunCalls
    used_bytes: int
    variants: list[Variant]
    """`given` takes the place of a style that does not suit the problem."""
    baselines_us: dict[str, Times] = {}
    """For a timed deal. The one that is scored against comes first."""
    is_cast: bool = False
    """Whether the request's precision has changed the type of an input or a weight."""


class Reading(Model):
    """One call by the outside clock, from revealing its inputs until holding a copy of its outputs."""

    elapsed_us: Microseconds
    revealing_us: Microseconds
    answering_us: NonNegativeFloat
    """The longest that the referee can have taken to ask for the outputs, once they were finished."""
    queued: bool
    """Whether the candidate says that all of its work was queued before the inputs came."""
    copied: bool
    """Whether the candidate says that it had to copy its large outputs."""


class Handling(Model):
    kind: Literal["handling"] = "handling"
    total_us: Microseconds
    revealing_us: Microseconds
    small_copy_us: NonNegativeFloat
    """For copying the outputs that never go through the outbox."""
    large_copy_us: NonNegativeFloat


class ContentionProbed(Model):
    kind: Literal["sounded"] = "sounded"
    waiting_us: NonNegativeFloat
    """For the GPU, which gives another process's kernel a whole turn first."""
    flushing_us: Microseconds
    """For flushing the cache, which another's copies slow down."""


class CheckPassed(Model):
    kind: Literal["passed"] = "passed"
    max_abs_error: NonNegativeFloat
    """Over the calls with the problem's own inputs."""
    tolerance_used: NonNegativeFloat | None
    """None if the problem's own function has judged."""
    degenerate: bool
    """Whether a constant would have passed all of the case's calls with those inputs so far."""
    changing_bytes: NonNegativeFloat
    """How much of a single output differs from call to call."""
    readings: list[Reading] = []
    spot_check_us: list[NonNegativeFloat] = []
    """For each call that the referee listened to, the least time that can have passed between its cues."""


class CheckFailed(Model):
    kind: Literal["rejected"] = "rejected"
    fault: Literal["wrong_answer", "rule_violation"]
    message: str


class InstructionFailed(Model):
    """The referee could not do as it was told."""

    kind: Literal["broken"] = "broken"
    cause: Literal["problem", "memory", "referee"]
    message: str


Instruction = (
    PrepareCalibration
    | LoadProblem
    | BeginCase
    | PrepareCalls
    | StartAudit
    | StartSpotCheck
    | Check
    | CheckAtHighPrecision
    | TimeHandling
    | ProbeContention
    | WarmBaselines
    | TimeOnHost
    | Inspect
)
Answer = (
    Done
    | ProblemLoaded
    | CaseBegun
    | CallsPrepared
    | Handling
    | ContentionProbed
    | TimedOnHost
    | Inspected
    | CheckPassed
    | CheckFailed
    | InstructionFailed
)

INSTRUCTION: TypeAdapter[Instruction] = TypeAdapter(Annotated[Instruction, Field(discriminator="kind")])
ANSWER: TypeAdapter[Answer] = TypeAdapter(Annotated[Answer, Field(discriminator="kind")])
