"""The test of whether the GPU is quiet. Other evaluations can be paused, but their queued work runs on."""

import time
from collections import deque

from kerneljudge_worker.device.baseline_timer import BaselineTimer

_BUSY_US = 500
_SLOWED = 1.2
_PROBES = 4
_QUIET_IN_A_ROW = 3
_FLUSHES_KEPT = 32


class ContentionDetector:
    """The judge of a GPU's contention probes. Only the evaluation that has the turn may use it."""

    def __init__(self, timer: BaselineTimer) -> None:
        self._timer = timer
        self._flushes_us: deque[float] = deque(maxlen=_FLUSHES_KEPT)

    def record_flush_time(self) -> None:
        """Record how long a cache flush takes. A later one that takes longer shows others' copies."""
        self._flushes_us.append(self._timer.probe().flushing_us)

    def is_quiet(self, patience_s: float = 0) -> bool:
        """Probe until the GPU is quiet, for that long or at least a few times, and return whether it was.

        Noise can lengthen a probe. But of many beside another's kernel, one may be lucky. So after a busy
        probe, it takes several quiet ones in a row.
        """
        deadline, probes, needed = time.monotonic() + patience_s, 0, 1
        while needed:
            probes += 1
            if not self._is_busy():
                needed -= 1
            elif probes < _PROBES or time.monotonic() < deadline:
                needed = _QUIET_IN_A_ROW
            else:
                return False
        return True

    def _is_busy(self) -> bool:
        probed = self._timer.probe()
        usual_us = min(self._flushes_us, default=probed.flushing_us)
        return probed.waiting_us > _BUSY_US or probed.flushing_us > _SLOWED * usual_us
