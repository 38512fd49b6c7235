"""Problems, as the API returns them and as maintainers push them."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, model_validator

from kerneljudge._shared.files import as_read_from_file
from kerneljudge.models.base import Model
from kerneljudge.models.cases import Parameters
from kerneljudge.models.results import Device
from kerneljudge.models.selection import UtcTime
from kerneljudge.models.submissions import Label, PublicReason

MAX_PROBLEM_CHARS = 80 << 20

GemmLayout = Literal["nn", "nt", "tn", "tt"]
"""The memory layout of a matrix product's two operands: `n` is row-major, and `t` a transposed view."""


class ProblemState(StrEnum):
    """Who can see a problem, and whether new submissions to it are ranked."""

    DRAFT = "draft"
    """It has only a draft, which only maintainers see."""
    SCHEDULED = "scheduled"
    """Only maintainers see it until `opens_at`."""
    OPEN = "open"
    CLOSED = "closed"
    """`closes_at` has passed. New submissions are judged, but not ranked."""
    RETIRED = "retired"
    """It takes no submissions. Its leaderboards remain."""


class ProblemSummary(Model):
    """A problem as it appears in a list."""

    name: str
    """The problem's name, which may contain slashes."""
    version: str
    """A hash of the problem's file. Each version has its own leaderboards."""
    summary: str
    """The first line of the problem's description."""
    entry: str
    """The name of the class or function that a submission must define."""
    state: ProblemState = ProblemState.OPEN
    """Whether the problem is a draft, is yet to open, is open, or has closed."""
    opens_at: datetime | None = None
    """When the problem opens, if it has such a time."""
    closes_at: datetime | None = None
    """The deadline, if it has one. Only submissions that arrive before it are ranked."""
    draft_version: str | None = None
    """The version of the problem's draft, if it has one. Null except for maintainers."""


class ProblemVersion(Model):
    """One text that a problem has had."""

    version: str
    """A hash of the text."""
    created_at: datetime
    """When the service first got the text."""
    reason: str
    """What the maintainer said of the change. It may be empty."""


class Series(Model):
    """One range of sizes in a problem's sweep."""

    label: str
    """The name of the series in tables and plots."""
    varied: list[str]
    """The names of the parameters that are set to each size."""
    cases: list[Parameters]
    """The parameters of each case on a GPU."""
    cpu_cases: list[Parameters]
    """The parameters of each case on a worker without a GPU."""
    gemm: GemmLayout | None = None
    """The operands' layout, if each case is a plain fp16 matrix product of sizes M, N and K.

    It has a letter for each operand: `n` is row-major, and `t` a transposed view.
    """

    def cases_on(self, device: Device) -> list[Parameters]:
        """Returns the cases that run on that kind of device."""
        return self.cpu_cases if device == "cpu" else self.cases


class Origin(Model):
    """Where in SOL-ExecBench or flashinfer-bench a problem was imported from."""

    benchmark: Literal["sol", "flashinfer"]
    """The benchmark whose format the problem's files had."""
    definition: str
    """The name of its Definition there."""
    workloads: list[str]
    """The Workload of each case as it was published, as JSON text."""


class ProblemDetail(ProblemSummary):
    """A problem with its cases and its statement."""

    cases: list[Parameters]
    """The parameters of each scored case on a GPU."""
    cpu_cases: list[Parameters]
    """The parameters of each scored case on a worker without a GPU."""
    statement: str
    """The full task in Markdown, ready to use in a prompt."""
    sweep: list[Series] = []
    """The ranges of sizes that a request with `sweep` runs. Empty if the problem has no sweep."""
    signature: str = ""
    """The class or function that a submission must define, as Python without bodies."""
    hardware: list[str] = []
    """The hardware that the statement says a submission will run on."""
    origin: Origin | None = None
    """The Definition and Workloads that the problem was imported from, if any."""
    versions: list[ProblemVersion] = []
    """The versions that the caller may see, the oldest first. Only a service has them."""


class ProblemList(Model):
    """A list of problems."""

    items: list[ProblemSummary]
    """The problems, ordered by name."""
    has_more: bool = False
    """Whether more problems follow this page."""


def _check_text(text: str) -> str:
    if "\0" in text:
        raise ValueError("contains a NUL character; send the text of a Python file")
    return as_read_from_file(text)


class ProblemUpdate(Model):
    """A maintainer's change to one problem. A time that is left out stays as it is, and null removes it."""

    model_config = ConfigDict(extra="forbid")

    source: Annotated[str, Field(max_length=MAX_PROBLEM_CHARS), AfterValidator(_check_text)] | None = None
    """The text of the problem's file."""
    version: Label | None = None
    """In place of `source`, a version that the problem has had, such as its draft's."""
    draft: bool = False
    """Whether only maintainers may see and try the text. The current version, if any, then stays."""
    opens_at: UtcTime | None = None
    """When the problem opens. Until then only maintainers see it."""
    closes_at: UtcTime | None = None
    """The deadline. Submissions that arrive at or after it are judged, but not ranked."""
    reason: PublicReason | None = None
    """Why the problem changes. Its leaderboards show this."""

    @model_validator(mode="after")
    def _changes_something(self) -> Self:
        has_text = self.source is not None or self.version is not None
        if self.source is not None and self.version is not None:
            raise ValueError("send 'source' or 'version', but not both")
        if not has_text and (self.draft or not self.model_fields_set & {"opens_at", "closes_at"}):
            raise ValueError("send 'source', the text of the problem's file")
        return self


class NamedProblemUpdate(ProblemUpdate):
    """A change to one of many problems."""

    name: str
    """The problem's name."""


class PushedProblem(Model):
    """The outcome of a change to one problem."""

    name: str
    """The problem's name."""
    outcome: Literal["added", "replaced", "drafted", "rescheduled", "unchanged", "refused"]
    """What the change did."""
    version: str | None = None
    """The version of the text. Null if it was refused."""
    error: str | None = None
    """Why the change was refused. Null if it was not."""


class PushedProblems(Model):
    """The outcomes of changes to many problems."""

    items: list[PushedProblem]
    """An outcome for each change, in the order in which they were sent."""
