"""Problems, as the API returns them."""

from typing import Literal

from kerneljudge.models.base import Model
from kerneljudge.models.cases import Parameters
from kerneljudge.models.results import Device

GemmLayout = Literal["nn", "nt", "tn", "tt"]
"""The memory layout of a matrix product's two operands: `n` is row-major, and `t` a transposed view."""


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


class ProblemList(Model):
    """A list of problems."""

    items: list[ProblemSummary]
    """The problems, ordered by name."""
