"""The history of a device's calibrations, which all of its evaluations share."""

import math
from collections import deque

_CALIBRATIONS_KEPT = 32


class CalibrationHistory:
    """What earlier calibrations measured. One that was disturbed stands out against the others."""

    def __init__(self) -> None:
        self.least_overhead_us = math.inf
        """The clock's least overhead since an evaluation last had the GPU to itself."""
        self.flushes_us: deque[float] = deque(maxlen=_CALIBRATIONS_KEPT)
        """How long it took to flush the GPU's cache."""
