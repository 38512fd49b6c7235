"""Problems as the API shows them."""

from typing import Literal

from kerneljudge.models.base import Model
from kerneljudge.models.results import Device, Parameters

GemmLayout = Literal["nn", "nt", "tn", "tt"]
"""A letter for each factor: `n` lies by rows, and `t` is a transposed view."""


class ProblemSummary(Model):
    name: str
    version: str
    """Follows the content of the problem's file."""
    summary: str
    entry: str
    """The class or function that a submission defines."""


class Series(Model):
    """One range of sizes in a problem's sweep."""

    label: str
    varied: list[str]
    """The parameters that hold the size."""
    cases: list[Parameters]
    cpu_cases: list[Parameters]
    gemm: GemmLayout | None = None
    """Set if each case is a plain fp16 product of sizes M, N and K."""

    def cases_on(self, device: Device) -> list[Parameters]:
        return self.cpu_cases if device == "cpu" else self.cases


class ProblemDetail(ProblemSummary):
    cases: list[Parameters]
    cpu_cases: list[Parameters]
    statement: str
    """Markdown, ready for a prompt."""
    sweep: list[Series] = []
    signature: str = ""
    """What a submission defines, as Python without bodies."""
    hardware: list[str] = []
    """What the statement says that it will run on."""


class ProblemList(Model):
    items: list[ProblemSummary]
