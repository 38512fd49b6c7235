"""The input of an evaluation."""

import threading
from dataclasses import dataclass, field

from kerneljudge.models.submissions import SubmissionRequest


@dataclass(frozen=True)
class Task:
    """A submission to evaluate, with its problem and its secret seed."""

    request: SubmissionRequest
    problem_source: str | None
    """The named problem's file; None if the request has a `reference`."""
    seed: str
    """The secret from which every input is drawn."""
    abandon: threading.Event = field(default_factory=threading.Event)
    """An event that ends the evaluation with `Abandoned` when it is set."""
    team: str | None = ""
    """The team whose cached builds and kept referees it may reuse. With None, every build is made anew."""
