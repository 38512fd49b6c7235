"""The history of a device's calibrations, which all of its evaluations share."""

import math
import statistics
import time
from collections import deque

_OVERHEADS_KEPT = 256  # The median of fewer would vary more than a short kernel's time does.
_ENOUGH_OVERHEADS = 8
RECENT_S = 30
_PAIRS_DIFFER_US = 5.5
"""How far the overheads of different pairs of processes lie apart on a quiet GPU."""


class CalibrationHistory:
    """What earlier calibrations measured. One that was disturbed stands out against the others."""

    def __init__(self) -> None:
        self._overheads_us: deque[float] = deque(maxlen=_OVERHEADS_KEPT)
        self._least_us = math.inf
        self._added_at = -math.inf
        self.uncertainty_us: float | None = None
        """That of the latest calibration, or None before the first."""

    @property
    def is_settled(self) -> bool:
        """Whether the usual overhead rests on enough calibrations, and on a recent one."""
        return len(self._overheads_us) >= _ENOUGH_OVERHEADS and time.monotonic() - self._added_at < RECENT_S

    @property
    def usual_overhead_us(self) -> float:
        """The median of the overheads. There must be one."""
        return statistics.median(self._overheads_us)

    def agrees_with(self, overhead_us: float) -> bool:
        """Return whether there is a usual overhead, and this one is near it."""
        return bool(self._overheads_us) and abs(overhead_us - self.usual_overhead_us) <= _PAIRS_DIFFER_US

    @property
    def highest_plausible_us(self) -> float:
        """The overhead above which a calibration was disturbed, unless the GPU itself has become slower."""
        return self._least_us + _PAIRS_DIFFER_US

    def add_overhead(self, overhead_us: float, uncertainty_us: float) -> None:
        """Record an undisturbed calibration. If the GPU's speed has changed, forget the others."""
        if not self.agrees_with(overhead_us):
            self._overheads_us.clear()
            self._least_us = math.inf
        self._overheads_us.append(overhead_us)
        self.uncertainty_us, self._added_at = uncertainty_us, time.monotonic()
        # Only an evaluation that had the GPU alone brings an overhead that raises the limit.
        self._least_us = max(min(self._least_us, overhead_us), overhead_us - _PAIRS_DIFFER_US)
