"""The messages between the worker and the referee.

A request can bring its own reference, which then runs in the referee, so the worker validates these too.
"""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, TypeAdapter

from kerneljudge.model import Model
from kerneljudge.results import Device, Parameters
from kerneljudge_problems import Problem
from kerneljudge_sandbox.protocol import Construct, Done, Microseconds, Run

Times = Annotated[list[Microseconds], Field(min_length=1)]


class Open(Model):
    kind: Literal["open"] = "open"
    source: str
    problem: Problem
    device: Device
    checks: Literal["strict", "kernelbench"]
    seed: str


class BeginCase(Model):
    kind: Literal["begin_case"] = "begin_case"
    parameters: Parameters


class Deal(Model):
    """Draw new inputs for some calls, run the reference on them, and put them in the arena."""

    kind: Literal["deal"] = "deal"
    calls: int
    timed: bool


class Check(Model):
    """Compare what is in the arena now with what the last deal expects."""

    kind: Literal["check"] = "check"


class CaseBegun(Model):
    kind: Literal["case_begun"] = "case_begun"
    constructor: Construct | None
    flops: NonNegativeFloat | None
    bytes_moved: NonNegativeFloat | None


class Dealt(Model):
    """Comes with the arena's descriptor whenever there is a new arena."""

    kind: Literal["dealt"] = "dealt"
    run: Run
    used_bytes: int
    baselines_us: dict[str, Times] = Field(min_length=1)
    """The one that is scored against comes first."""


class Passed(Model):
    kind: Literal["passed"] = "passed"
    max_abs_error: NonNegativeFloat


class Rejected(Model):
    kind: Literal["rejected"] = "rejected"
    fault: Literal["wrong_answer", "rule_violation"]
    message: str


class Broken(Model):
    """The referee could not do as it was told."""

    kind: Literal["broken"] = "broken"
    cause: Literal["problem", "memory", "referee"]
    message: str


Instruction = Open | BeginCase | Deal | Check
Answer = Done | CaseBegun | Dealt | Passed | Rejected | Broken

INSTRUCTION: TypeAdapter[Instruction] = TypeAdapter(Annotated[Instruction, Field(discriminator="kind")])
ANSWER: TypeAdapter[Answer] = TypeAdapter(Annotated[Answer, Field(discriminator="kind")])
