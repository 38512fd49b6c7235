"""What a judge is asked to evaluate."""

import threading
from dataclasses import dataclass, field

from kerneljudge.models.results import Result
from kerneljudge.models.submissions import SubmissionRequest


@dataclass(frozen=True)
class Task:
    request: SubmissionRequest
    problem_source: str | None
    """The named problem's file; None if the request has a `reference`."""
    seed: str
    abandon: threading.Event = field(default_factory=threading.Event)
    """Set it to end the evaluation with `Abandoned`."""
    id: str | None = None
    """The evaluation's, in a service."""
    confirms: Result | None = None
    """The first measurement, if this is a would-be leader's second."""
    team: str | None = ""
    """Whose cached results and builds it may reuse. With None, every build is made anew."""
