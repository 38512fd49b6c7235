"""Sampling on a quiet GPU: a round that other work may have disturbed is run again."""

import contextlib
import time
from collections.abc import Callable, Iterator

from kerneljudge.models.results import Verdict
from kerneljudge_worker.device.contention import ContentionDetector
from kerneljudge_worker.device.lock import DeviceHandle
from kerneljudge_worker.exceptions import Contention, GpuBusy, Refusal, RoundStalled
from kerneljudge_worker.timing.estimates import estimate, has_enough

RunRound = Callable[[], list[float]]
"""A function that runs a round of timed calls within a `Sampler.turn`, and returns times or readings."""

_COSTLY_S = 0.15

# A process that starts or ends interrupts the GPU some tens of times. That misses most short calls.
_SHORT_US = 2000
_SAMPLES_TO_JUDGE = 64
_STEADY_SHARE = 0.02
_STEADY_US = 1.0

_DRAIN_S = 1.0
_POSTPONEMENT_S = 0.5
_PAUSE_S = 0.1
_MAX_PAUSES = 30
_DISTURBANCES_BESIDE_STARTUPS = 2
_DISTURBANCES_BESIDE_OTHERS = 4
_MAX_STALLS = 2


def tolerates_startups(samples_us: list[float], *, is_complete: bool = False) -> bool:
    """Return whether processes that start or end meanwhile can have had no effect on the samples' median."""
    found = estimate(samples_us)
    is_early = not is_complete and len(samples_us) < _SAMPLES_TO_JUDGE
    return found.median_us < _SHORT_US and (is_early or found.is_within(_STEADY_SHARE, _STEADY_US))


class Sampler:
    """The taker of one evaluation's samples. On the CPU it has no `contention` detector.

    After disturbances it takes the device lock as `exclusive`. If that does not help it raises `Contention`,
    or, where the evaluation is alone already, waits for the GPU and in the end raises `GpuBusy`.
    """

    def __init__(self, device_handle: DeviceHandle, contention: ContentionDetector | None) -> None:
        self._device_handle = device_handle
        self._contention = contention
        self._phase_timer = device_handle.budgets.phase_timer
        self._is_exclusive = self._was_disturbed = False
        self._needs_quiet = True
        self._pauses = 0

    @property
    def is_shared(self) -> bool:
        """Whether this evaluation has shared a GPU with another."""
        return self._contention is not None and self._device_handle.was_shared

    @contextlib.contextmanager
    def expecting(self, call_us: float) -> Iterator[None]:
        """Time calls of about that length in the block, and leave the lock as `shared`."""
        self._is_exclusive = not tolerates_startups([call_us])
        try:
            yield
        finally:
            self._device_handle.hold("shared")

    @contextlib.contextmanager
    def turn(self, *, is_first: bool = False) -> Iterator[None]:
        """Have the device to ourselves during the block, with no other work left on it.

        An exclusive turn goes on after the block, since each new one would wait for processes to start.
        """
        self._begin_turn(is_first=is_first)
        yield
        if self._device_handle.has_turn:  # A round that has stalled has given it up.
            self._was_disturbed = not self._is_quiet()
            if self._was_disturbed or not self._is_exclusive:
                self._device_handle.hold("shared")

    def sample(
        self, run_round: RunRound, sampling_s: float, *, needs_quiet: bool = True, is_slow: bool = False
    ) -> list[float]:
        """Run rounds until there are enough samples, or for about `sampling_s`, and return the samples.

        `is_slow` says that the calls are so much slower than the reference that a rough time will do.
        """
        samples_us: list[float] = []
        spent_s = round_s = 0.0

        def run_and_time_round() -> list[float]:
            nonlocal round_s
            started_s = self._phase_timer.active_s
            times_us = run_round()
            round_s = self._phase_timer.active_s - started_s
            return times_us

        self._needs_quiet = needs_quiet
        while True:
            samples_us += self.run_undisturbed(run_and_time_round)
            spent_s += round_s
            is_done = has_enough(
                samples_us, out_of_time=spent_s > sampling_s, are_costly=spent_s > _COSTLY_S, is_slow=is_slow
            )
            if samples_us and not self._lock_suits(samples_us, is_complete=is_done):
                self._is_exclusive, samples_us, spent_s = True, [], 0
            elif is_done:
                return samples_us

    def run_undisturbed(
        self, run_round: RunRound, is_plausible: Callable[[list[float]], bool] = lambda _: True
    ) -> list[float]:
        """Run a round until the GPU is quiet after it. A disturbed round costs the submission no time."""
        budget, disturbances = self._device_handle.budgets.running, 0
        while True:
            left_s, found_us = budget.left_s, self.run_whole(run_round)
            if is_plausible(found_us) and not self._was_disturbed:
                return found_us
            budget.left_s, disturbances = left_s, disturbances + 1
            self._is_exclusive |= disturbances >= _DISTURBANCES_BESIDE_STARTUPS
            if not self.is_shared:
                self._pause()
            elif disturbances >= _DISTURBANCES_BESIDE_OTHERS:
                raise Contention("the GPU was busy between two timed rounds")

    def run_whole(self, run_round: RunRound) -> list[float]:
        """Run a round, and run it again if it stalls, as when something is compiled in one of its calls."""
        for _ in range(1 + _MAX_STALLS):
            with contextlib.suppress(RoundStalled):
                return run_round()
        raise Refusal(Verdict.TIMEOUT, "Again and again, a timed call took seconds longer than the others.")

    def renew_patience(self) -> None:
        """Forget the waiting so far, so that what the submission has caused is not held against the host."""
        self._pauses, self._needs_quiet = 0, True

    def _begin_turn(self, *, is_first: bool) -> None:
        device_handle = self._device_handle
        while not device_handle.has_turn or (self._is_exclusive and device_handle.held != "exclusive"):
            self._is_exclusive |= not self.is_shared
            device_handle.hold("exclusive" if self._is_exclusive else "timing")
            if is_first and self._contention:
                self._contention.record_flush_time()
            with device_handle.budgets.waiting():
                if self._is_quiet(_DRAIN_S if self.is_shared else 0):
                    return
            if not self.is_shared:
                device_handle.hold("shared")
                self._pause()
            elif device_handle.others_are_working:  # Their calls end, or are ended.
                device_handle.postpone_turns(_POSTPONEMENT_S)
            else:
                raise Contention("work was left on the GPU")

    def _lock_suits(self, samples_us: list[float], *, is_complete: bool) -> bool:
        return self._is_exclusive or tolerates_startups(samples_us, is_complete=is_complete)

    def _pause(self) -> None:
        """Wait for work that is not another evaluation's to leave the GPU."""
        while self._pauses < _MAX_PAUSES:
            self._pauses += 1
            self._device_handle.hold("exclusive")
            with self._device_handle.budgets.waiting():
                time.sleep(_PAUSE_S)
            if self._is_quiet():
                return
        raise GpuBusy("the GPU is too busy with other work to time a call")

    def _is_quiet(self, patience_s: float = 0) -> bool:
        return self._contention is None or not self._needs_quiet or self._contention.is_quiet(patience_s)
