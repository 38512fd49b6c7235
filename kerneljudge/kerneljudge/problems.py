"""Problems as the API shows them."""

from kerneljudge.model import Model
from kerneljudge.results import Parameters


class ProblemSummary(Model):
    name: str
    version: str
    """Follows the content of the problem's file."""
    summary: str
    entry: str
    """The class or function that a submission defines."""


class ProblemDetail(ProblemSummary):
    cases: list[Parameters]
    cpu_cases: list[Parameters]
    statement: str
    """Markdown, ready for a prompt."""


class ProblemList(Model):
    items: list[ProblemSummary]
