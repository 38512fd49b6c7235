"""Keeping the device as quiet as a timing needs it, when other evaluations are under way."""

from kerneljudge_sandbox.ipc.referee_messages import ContentionProbed, ProbeContention
from kerneljudge_worker.device.processes import ProcessFactory
from kerneljudge_worker.exceptions import Crowded
from kerneljudge_worker.rounds.runner import Rounds
from kerneljudge_worker.timing.estimates import estimate

# A process that starts or ends interrupts the GPU some tens of times. That misses most short calls.
_SHORT_US = 2000
_SAMPLES_TO_JUDGE = 16
_STEADY_SHARE = 0.02
_STEADY_US = 1.0

_BUSY_US = 500
_SLOWED = 1.2


def is_robust(samples_us: list[float], *, are_all: bool = False) -> bool:
    """Whether the turnover of other processes can have had no effect on their median."""
    found = estimate(samples_us)
    is_early = not are_all and len(samples_us) < _SAMPLES_TO_JUDGE
    return found.median_us < _SHORT_US and (is_early or found.is_within(_STEADY_SHARE, _STEADY_US))


class Quiet:
    def __init__(self, rounds: Rounds, host: ProcessFactory) -> None:
        self._referee = rounds.referee
        self._device_handle = rounds.device_handle
        self._host = host

    def take_device(self, expected_us: float = 0) -> None:
        if self._device_handle.held != "sole":
            self._device_handle.hold("timing" if self.is_shared and is_robust([expected_us]) else "sole")

    @property
    def is_shared(self) -> bool:
        return self._host.gpu is not None and self._device_handle.had_company

    def calibrate(self) -> None:
        """Call in the rehearsal: afterwards a request's own reference can make its referee say anything."""
        self._host.flushes_us.append(self._referee.ask(ProbeContention(), ContentionProbed).flushing_us)

    def accepts(self, series: list[list[float]], *, are_all: bool = False) -> bool:
        """Call after each round. If not, it now holds the device sole, and sampling must start again."""
        is_busy = self.is_shared and self._is_busy()
        if self._device_handle.held == "sole":
            if is_busy:
                raise Crowded("the GPU was busy between two timed rounds")
        elif is_busy or not all(is_robust(samples, are_all=are_all) for samples in series if samples):
            self._device_handle.hold("sole")
            return False
        return True

    def _is_busy(self) -> bool:
        """The others are frozen, but the kernels and copies that they have queued are not."""
        sounded = self._referee.ask(ProbeContention(), ContentionProbed)
        return sounded.waiting_us > _BUSY_US or sounded.flushing_us > _SLOWED * min(self._host.flushes_us)
