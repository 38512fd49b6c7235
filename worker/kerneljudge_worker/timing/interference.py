"""Protection of a timing against interference from concurrent evaluations on the same GPU."""

from kerneljudge_sandbox.ipc.referee_messages import ContentionProbed, ProbeContention
from kerneljudge_worker.exceptions import Contention
from kerneljudge_worker.rounds.runner import RoundRunner
from kerneljudge_worker.timing.estimates import estimate
from kerneljudge_worker.timing.history import CalibrationHistory

# A process that starts or ends interrupts the GPU some tens of times. That misses most short calls.
_SHORT_US = 2000
_SAMPLES_TO_JUDGE = 16
_STEADY_SHARE = 0.02
_STEADY_US = 1.0

_BUSY_US = 500
_SLOWED = 1.2


def tolerates_startups(samples_us: list[float], *, is_complete: bool = False) -> bool:
    """Return whether processes that start or end meanwhile can have had no effect on the samples' median."""
    found = estimate(samples_us)
    is_early = not is_complete and len(samples_us) < _SAMPLES_TO_JUDGE
    return found.median_us < _SHORT_US and (is_early or found.is_within(_STEADY_SHARE, _STEADY_US))


class InterferenceGuard:
    """The chooser of a timing's lock mode, which makes it exclusive once the samples may be disturbed."""

    def __init__(self, rounds: RoundRunner, history: CalibrationHistory) -> None:
        self._referee = rounds.referee
        self._device_handle = rounds.device_handle
        self._gpu = rounds.processes.gpu
        self._history = history

    def lock_for_timing(self, expected_us: float = 0) -> None:
        """Hold the device for calls of about that length: as `timing` if that will do, else `exclusive`."""
        if self._device_handle.held != "exclusive":
            self._device_handle.hold(
                "timing" if self.is_shared and tolerates_startups([expected_us]) else "exclusive"
            )

    @property
    def is_shared(self) -> bool:
        """Whether this evaluation has shared a GPU with another."""
        return self._gpu is not None and self._device_handle.was_shared

    def calibrate(self) -> None:
        """Record how long a cache flush takes.

        Call it before the problem is loaded: a request's own reference can make its referee say anything.
        """
        self._history.flushes_us.append(self._referee.ask(ProbeContention(), ContentionProbed).flushing_us)

    def accepts(self, series: list[list[float]], *, is_complete: bool = False) -> bool:
        """Return whether the samples so far are undisturbed. Call it after each round.

        If they are not, the lock has been made exclusive, and sampling must start again.
        """
        is_busy = self.is_shared and self._is_busy()
        if self._device_handle.held == "exclusive":
            if is_busy:
                raise Contention("the GPU was busy between two timed rounds")
        elif is_busy or not all(
            tolerates_startups(samples, is_complete=is_complete) for samples in series if samples
        ):
            self._device_handle.hold("exclusive")
            return False
        return True

    def _is_busy(self) -> bool:
        """Probe for contention. Other evaluations are frozen, but the work that they queued runs on."""
        probed = self._referee.ask(ProbeContention(), ContentionProbed)
        return probed.waiting_us > _BUSY_US or probed.flushing_us > _SLOWED * min(self._history.flushes_us)
