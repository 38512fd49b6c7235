"""An evaluation's time budgets. Each moment is charged to at most one of them."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from kerneljudge.models.results import Verdict
from kerneljudge.settings import Settings
from kerneljudge_worker.exceptions import Abandoned, Refusal
from kerneljudge_worker.phase_timer import PhaseTimer

_LONGEST_STEP_S = 0.5
"""The most that is charged between two checks.

Every wait checks ten times as often, so a longer gap means that the worker itself was paused.
"""
_SHARED_GRACE_S = 2
"""How much longer an evaluation may take beside others. Their processes hold the driver up as they start."""
ALLOWANCE_FACTOR = 2
"""How many times as long as the reference a submission may take for a step, free of charge."""


@dataclass
class Budget:
    """The time left for one kind of work, and the refusal to give when it runs out."""

    left_s: float
    verdict: Verdict
    message: str


class TimeBudgets:
    """The budgets of one run: for the submission, for compiling, and for the problem's own code."""

    def __init__(
        self,
        timeout_s: float,
        settings: Settings,
        abandon: threading.Event,
        phase_timer: PhaseTimer | None = None,
    ) -> None:
        self.phase_timer = phase_timer or PhaseTimer()
        self._settings = settings
        build_s, reference_s = settings.build_timeout_s, settings.reference_timeout_s
        self.running = Budget(
            timeout_s, Verdict.TIMEOUT, f"The submission ran for more than {timeout_s:g} s."
        )
        self.building = Budget(build_s, Verdict.TIMEOUT, f"Compiling took more than {build_s:g} s.")
        self.reference = Budget(
            reference_s, Verdict.PROBLEM_ERROR, f"The problem's own code ran for more than {reference_s:g} s."
        )
        self.is_shared = False
        """Whether the run has shared the device."""
        self.speed: Callable[[], float] = lambda: 1
        """The share of each moment that is charged. The rest may be due to other evaluations."""
        self.timeout_s = timeout_s
        self._abandon = abandon
        self._charged: Budget | None = None
        self._since_s = self.phase_timer.active_s

    def fresh_copy(self) -> "TimeBudgets":
        """Return budgets with the same limits, none of them used, and the same phase timer."""
        return TimeBudgets(self.timeout_s, self._settings, self._abandon, self.phase_timer)

    def renew_reference(self) -> None:
        """Give the problem's code its whole time again, which a submission may have used up by slowing it."""
        self.reference.left_s = self._settings.reference_timeout_s

    def for_recheck(self) -> Budget:
        """Return a budget for one re-check. An honest submission may need one after every round."""
        return replace(self.reference, left_s=self._settings.reference_timeout_s)

    @contextlib.contextmanager
    def charging(self, budget: Budget | None) -> Iterator[None]:
        """Charge the block to that budget, or to none."""
        before = self._charged
        self.switch(budget)
        try:
            yield
        finally:
            self.switch(before)

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        """Count the block as time in the queue, which no budget pays for."""
        with self.charging(None), self.phase_timer.measuring("queue"):
            yield

    @contextlib.contextmanager
    def compiling(self) -> Iterator[None]:
        """Charge the block to the budget for compiling, and count it as build time."""
        with self.charging(self.building), self.phase_timer.measuring("build"):
            yield

    @contextlib.contextmanager
    def running_for(self, seconds: float) -> Iterator[None]:
        """Give the candidate a budget of its own for the block, so that it uses none of the submission's."""
        running, self.running = self.running, replace(self.running, left_s=seconds)
        try:
            yield
        finally:
            self.running = running

    @contextlib.contextmanager
    def allowing(self, problem_s: float) -> Iterator[None]:
        """Do not charge the submission for what the problem itself needs: the same step took it that long."""
        running, before_s = self.running, self.running.left_s
        running.left_s += ALLOWANCE_FACTOR * problem_s
        try:
            yield
        finally:
            running.left_s = min(running.left_s, before_s)

    def switch(self, budget: Budget | None) -> None:
        """Charge the time since the last switch, and charge `budget` from here on."""
        now_s = self.phase_timer.active_s
        if self._charged is not None:
            self._charged.left_s -= min(now_s - self._since_s, _LONGEST_STEP_S) * self.speed()
        self._charged, self._since_s = budget, now_s

    def check(self) -> None:
        """Raise if the evaluation is abandoned or out of time. It is the deadline check of every wait."""
        if self._abandon.is_set():
            raise Abandoned
        self.switch(self._charged)
        if self._charged is not None and self._charged.left_s < -_SHARED_GRACE_S * self.is_shared:
            raise Refusal(self._charged.verdict, self._charged.message)
