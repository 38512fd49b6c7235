"""The history of a device's calibrations, which all of its evaluations share."""

from collections import deque

_CALIBRATIONS_KEPT = 32


class CalibrationHistory:
    """What the latest calibrations measured. One that was disturbed stands out against the others."""

    def __init__(self) -> None:
        self.switches_us: deque[float] = deque(maxlen=_CALIBRATIONS_KEPT)
        """How long the GPU took to switch from the referee's context to the candidate's and back."""
        self.flushes_us: deque[float] = deque(maxlen=_CALIBRATIONS_KEPT)
        """How long it took to flush the GPU's cache."""
