"""The accounting behind a result's `phases`."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import Literal

from kerneljudge.models.results import Phases

Phase = Literal["queue", "build", "verify", "time"]


class PhaseTimer:
    """A stopwatch that splits an evaluation's wall time between queueing, building, verifying and timing."""

    def __init__(self) -> None:
        self.phase: Phase = "verify"
        self._spent_s: dict[Phase, float] = defaultdict(float)
        self._since = time.monotonic()

    def switch(self, phase: Phase) -> None:
        """Count time towards `phase` from here on."""
        now = time.monotonic()
        self._spent_s[self.phase] += now - self._since
        self.phase, self._since = phase, now

    @contextlib.contextmanager
    def measuring(self, phase: Phase) -> Iterator[None]:
        """Count the block towards `phase`, and then go back to the phase before."""
        before = self.phase
        self.switch(phase)
        try:
            yield
        finally:
            self.switch(before)

    def read(self) -> Phases:
        """Return the totals so far."""
        self.switch(self.phase)
        return Phases(**{f"{phase}_s": round(spent_s, 4) for phase, spent_s in self._spent_s.items()})
