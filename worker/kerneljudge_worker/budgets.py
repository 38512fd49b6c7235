"""An evaluation's time limits. Each moment is charged to at most one of them."""

import contextlib
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from kerneljudge.models.results import Verdict
from kerneljudge.settings import Settings
from kerneljudge_worker.exceptions import Abandoned, Refusal
from kerneljudge_worker.phase_timer import PhaseTimer

_REHEARSAL_S = 60
_LONGEST_STEP_S = 0.5
"""Every wait looks at the clock ten times as often. So in a longer step, the worker itself was paused."""


@dataclass
class Budget:
    left_s: float
    verdict: Verdict
    message: str


class TimeBudgets:
    def __init__(
        self,
        timeout_s: float,
        settings: Settings,
        abandon: threading.Event,
        phase_timer: PhaseTimer | None = None,
    ) -> None:
        self.phase_timer = phase_timer or PhaseTimer()
        self.afresh = partial(TimeBudgets, timeout_s, settings, abandon, self.phase_timer)
        """Makes one with the same limits, none of them used, and the same stopwatch."""
        build_s, reference_s = settings.build_timeout_s, settings.reference_timeout_s
        self.running = Budget(
            timeout_s, Verdict.TIMEOUT, f"The submission ran for more than {timeout_s:g} s."
        )
        self.building = Budget(build_s, Verdict.TIMEOUT, f"Compiling took more than {build_s:g} s.")
        self.reference = Budget(
            reference_s, Verdict.PROBLEM_ERROR, f"The problem's own code ran for more than {reference_s:g} s."
        )
        self.second_opinion = replace(self.reference)
        self._abandon = abandon
        self._charged: Budget | None = None
        self._since = time.monotonic()

    @contextlib.contextmanager
    def charging(self, budget: Budget | None) -> Iterator[None]:
        before = self._charged
        self.switch(budget)
        try:
            yield
        finally:
            self.switch(before)

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        with self.charging(None), self.phase_timer.on("queue"):
            yield

    @contextlib.contextmanager
    def compiling(self) -> Iterator[None]:
        with self.charging(self.building), self.phase_timer.on("build"):
            yield

    @contextlib.contextmanager
    def rehearsing(self) -> Iterator[None]:
        """A candidate with no submission in it does not use the submission's time."""
        running, self.running = self.running, replace(self.running, left_s=_REHEARSAL_S)
        try:
            yield
        finally:
            self.running = running

    def switch(self, budget: Budget | None) -> None:
        now = time.monotonic()
        if self._charged is not None:
            self._charged.left_s -= min(now - self._since, _LONGEST_STEP_S)
        self._charged, self._since = budget, now

    def check(self) -> None:
        """The patience of every wait on a confined process."""
        if self._abandon.is_set():
            raise Abandoned
        self.switch(self._charged)
        if self._charged is not None and self._charged.left_s < 0:
            raise Refusal(self._charged.verdict, self._charged.message)
