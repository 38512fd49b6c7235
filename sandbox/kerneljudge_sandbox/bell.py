"""A page of host memory through which the referee and a candidate pace an audited call.

The candidate can write anything there. The referee takes it as a cue for when to act, never as a time.
"""

import mmap
from enum import IntEnum

import numpy

BELL_BYTES = mmap.PAGESIZE


class Cue(IntEnum):
    """Each holds the number of the call, from 1, that has last got this far. The values are byte offsets."""

    STARTED = 0
    QUEUED = 64
    """The call's work waits on the GPU, behind the gate."""
    GATE = 128
    """Set by the referee, once the inputs are there."""
    COPIED = 192
    """Its large outputs are in the arena, because they were not made in the outbox."""
    FINISHED = 256


class Bell:
    def __init__(self, file: int) -> None:
        self._words = numpy.frombuffer(mmap.mmap(file, BELL_BYTES), dtype=numpy.uint32)
        self.address: int = self._words.ctypes.data

    def ring(self, cue: Cue, number: int) -> None:
        self._words[cue // 4] = number

    def has_rung(self, cue: Cue, number: int) -> bool:
        return bool(self._words[cue // 4] >= number)

    def silence(self) -> None:
        self._words[:] = 0
