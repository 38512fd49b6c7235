"""The accounting behind a result's `phases`."""

import contextlib
import threading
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
        self._is_paused = False
        self._spent_s: dict[Phase, float] = defaultdict(float)
        self._since = time.monotonic()
        self._lock = threading.Lock()

    @property
    def active_s(self) -> float:
        """The time so far, less all waiting. It is the clock for anything that others must not lengthen."""
        with self._lock:
            self._count()
            return sum(spent_s for phase, spent_s in self._spent_s.items() if phase != "queue")

    def switch(self, phase: Phase) -> None:
        """Count time towards `phase` from here on."""
        with self._lock:
            self._count()
            self.phase = phase

    def set_paused(self, is_paused: bool) -> None:
        """While it is paused, all time counts as queueing. Any thread may call this."""
        with self._lock:
            self._count()
            self._is_paused = is_paused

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
        with self._lock:
            self._count()
            return Phases(**{f"{phase}_s": round(spent_s, 4) for phase, spent_s in self._spent_s.items()})

    def _count(self) -> None:
        now = time.monotonic()
        self._spent_s["queue" if self._is_paused else self.phase] += now - self._since
        self._since = now
