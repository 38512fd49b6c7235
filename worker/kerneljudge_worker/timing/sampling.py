"""Sampling on a quiet GPU: a round that other work may have disturbed is run again."""

import time
from collections.abc import Callable

from kerneljudge_sandbox.ipc.referee_messages import ContentionProbed, ProbeContention
from kerneljudge_worker.exceptions import Contention, GpuBusy
from kerneljudge_worker.rounds.runner import RoundRunner
from kerneljudge_worker.timing.estimates import estimate, has_enough
from kerneljudge_worker.timing.history import CalibrationHistory

RunRound = Callable[[], list[float]]
"""A function that runs a round of timed calls, and returns their times or readings."""

_COSTLY_S = 0.15

# A process that starts or ends interrupts the GPU some tens of times. That misses most short calls.
_SHORT_US = 2000
_SAMPLES_TO_JUDGE = 16
_STEADY_SHARE = 0.02
_STEADY_US = 1.0

_BUSY_US = 500
_SLOWED = 1.2
_PAUSE_S = 0.1
_MAX_PAUSES = 30


def tolerates_startups(samples_us: list[float], *, is_complete: bool = False) -> bool:
    """Return whether processes that start or end meanwhile can have had no effect on the samples' median."""
    found = estimate(samples_us)
    is_early = not is_complete and len(samples_us) < _SAMPLES_TO_JUDGE
    return found.median_us < _SHORT_US and (is_early or found.is_within(_STEADY_SHARE, _STEADY_US))


class Sampler:
    """The taker of one evaluation's samples.

    After a disturbance it takes the device lock as `exclusive`. If that does not help it raises `Contention`,
    or, where the evaluation is alone already, waits for the GPU and in the end raises `GpuBusy`.
    """

    def __init__(self, rounds: RoundRunner, history: CalibrationHistory) -> None:
        self._referee = rounds.referee
        self._device_handle = rounds.device_handle
        self._gpu = rounds.processes.gpu
        self._history = history
        self._pauses = 0

    @property
    def is_shared(self) -> bool:
        """Whether this evaluation has shared a GPU with another."""
        return self._gpu is not None and self._device_handle.was_shared

    def lock_for_timing(self, expected_us: float = 0) -> None:
        """Hold the device for calls of about that length: as `timing` if that will do, else `exclusive`."""
        if self._device_handle.held != "exclusive":
            self._device_handle.hold(
                "timing" if self.is_shared and tolerates_startups([expected_us]) else "exclusive"
            )

    def record_flush_time(self) -> None:
        """Record how long a cache flush takes.

        Call it before the problem is loaded: a request's own reference can make its referee say anything.
        """
        self._history.flushes_us.append(self._referee.ask(ProbeContention(), ContentionProbed).flushing_us)

    def sample(self, run_round: RunRound, sampling_s: float, *, needs_quiet: bool = True) -> list[float]:
        """Run rounds until there are enough samples, or for about `sampling_s`, and return the samples."""
        samples_us: list[float] = []
        spent_s = round_s = 0.0

        def run_and_time_round() -> list[float]:
            nonlocal round_s
            started = time.monotonic()
            times_us = run_round()
            round_s = time.monotonic() - started
            return times_us

        while True:
            samples_us += self.run_undisturbed(run_and_time_round) if needs_quiet else run_and_time_round()
            spent_s += round_s
            is_done = has_enough(samples_us, out_of_time=spent_s > sampling_s, are_costly=spent_s > _COSTLY_S)
            if samples_us and not self._lock_suits(samples_us, is_complete=is_done):
                self._device_handle.hold("exclusive")
                samples_us, spent_s = [], 0
            elif is_done:
                return samples_us

    def run_undisturbed(
        self, run_round: RunRound, is_plausible: Callable[[list[float]], bool] = lambda _: True
    ) -> list[float]:
        """Run a round until the GPU is quiet after it. A dropped round costs the submission no time."""
        budget = self._device_handle.budgets.running
        while True:
            left_s, found_us = budget.left_s, run_round()
            if is_plausible(found_us) and not self._is_busy():
                return found_us
            budget.left_s = left_s
            self._wait_for_quiet()

    def renew_patience(self) -> None:
        """Forget the waiting so far, so that what the submission has caused is not held against the host."""
        self._pauses = 0

    def _lock_suits(self, samples_us: list[float], *, is_complete: bool) -> bool:
        return self._device_handle.held == "exclusive" or tolerates_startups(
            samples_us, is_complete=is_complete
        )

    def _wait_for_quiet(self) -> None:
        if self._device_handle.held != "exclusive":
            self._device_handle.hold("exclusive")
            return
        if self.is_shared:
            raise Contention("the GPU was busy between two timed rounds")
        while self._pauses < _MAX_PAUSES:
            self._pauses += 1
            with self._device_handle.budgets.waiting():
                time.sleep(_PAUSE_S)
            if not self._is_busy():
                return
        raise GpuBusy("the GPU is too busy with other work to time a call")

    def _is_busy(self) -> bool:
        """Probe for contention. Other processes of ours are frozen, but the work that they queued runs on."""
        if self._gpu is None:
            return False
        probed = self._referee.ask(ProbeContention(), ContentionProbed)
        return probed.waiting_us > _BUSY_US or probed.flushing_us > _SLOWED * min(self._history.flushes_us)
