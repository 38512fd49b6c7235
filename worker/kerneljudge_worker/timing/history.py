"""The history of a device's calibrations, which all of its evaluations share."""

import math
import statistics
from collections import deque

_FLUSHES_KEPT = 32
_OVERHEADS_KEPT = 256  # The median of fewer would vary more than a short kernel's time does.
_PAIRS_DIFFER_US = 5.5
"""How far the overheads of different pairs of processes lie apart on a quiet GPU."""


class CalibrationHistory:
    """What earlier calibrations measured. One that was disturbed stands out against the others."""

    def __init__(self) -> None:
        self.flushes_us: deque[float] = deque(maxlen=_FLUSHES_KEPT)
        """How long it took to flush the GPU's cache."""
        self._overheads_us: deque[float] = deque(maxlen=_OVERHEADS_KEPT)
        self._least_us = math.inf

    @property
    def usual_overhead_us(self) -> float:
        return statistics.median(self._overheads_us)

    @property
    def highest_plausible_us(self) -> float:
        """The overhead above which a calibration was disturbed, unless the GPU itself has become slower."""
        return self._least_us + _PAIRS_DIFFER_US

    def add_overhead(self, overhead_us: float) -> None:
        """Record an undisturbed calibration. If the GPU's speed has changed, forget the others."""
        if self._overheads_us and abs(overhead_us - self.usual_overhead_us) > _PAIRS_DIFFER_US:
            self._overheads_us.clear()
            self._least_us = math.inf
        self._overheads_us.append(overhead_us)
        # Only an evaluation that had the GPU alone brings an overhead that raises the limit.
        self._least_us = max(min(self._least_us, overhead_us), overhead_us - _PAIRS_DIFFER_US)
