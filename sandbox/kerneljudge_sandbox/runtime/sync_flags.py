"""A page of host memory through which the referee follows a candidate's calls, and paces the audited ones.

The candidate can write anything there, so the referee takes its times from clocks of its own.
"""

import mmap
import time
from enum import IntEnum

import numpy

from kerneljudge_sandbox.runtime.cuda_driver import checked, cuda

SYNC_FLAGS_BYTES = mmap.PAGESIZE


class Flag(IntEnum):
    """Each holds the number of the call, from 1, that has last got this far. The values are byte offsets."""

    STARTED = 0
    QUEUED = 64
    """The call's work waits on the GPU, behind the gate."""
    GATE = 128
    """Set by the referee, once the inputs are there."""
    COPIED = 192
    """Its large outputs are in the arena, because they were not made in the outbox."""
    FINISHED = 256
    TAKEN = 320
    """Set by the referee, once it has its copy of the outputs."""
    TIMER_STARTING = 384
    TIMER_STOPPED = 448


class SyncFlags:
    def __init__(self, file: int) -> None:
        self._words = numpy.frombuffer(mmap.mmap(file, SYNC_FLAGS_BYTES), dtype=numpy.uint32)
        self.last_silent = 0.0
        """A moment at which the cue last awaited had not rung yet."""
        address = self._words.ctypes.data
        checked(cuda.cuMemHostRegister(address, SYNC_FLAGS_BYTES, cuda.CU_MEMHOSTREGISTER_DEVICEMAP))
        self._on_gpu = int(checked(cuda.cuMemHostGetDevicePointer(address, 0)))

    def ring(self, cue: Flag, number: int) -> None:
        self._words[cue // 4] = number

    def ring_from(self, stream: object, cue: Flag, number: int) -> None:
        """Once the stream has come this far."""
        checked(cuda.cuStreamWriteValue32(stream, self._on_gpu + cue, number, 0))

    def ring_next_from(self, stream: object, cue: Flag) -> None:
        """For the call after the one that last rang it, which must have finished."""
        self.ring_from(stream, cue, int(self._words[cue // 4]) + 1)

    def hold(self, stream: object, cue: Flag, number: int) -> None:
        """The stream goes no further until then."""
        checked(cuda.cuStreamWaitValue32(stream, self._on_gpu + cue, number, 0))

    def await_cue(self, cue: Flag, number: int, seconds: float) -> bool:
        """Without yielding: on a busy host that would give the core away for milliseconds, every time."""
        deadline = (now := time.perf_counter()) + seconds
        while not self.has_rung(cue, number):
            self.last_silent, now = now, time.perf_counter()
            if now > deadline:
                return False
        return True

    def has_rung(self, cue: Flag, number: int) -> bool:
        return bool(self._words[cue // 4] >= number)

    def silence(self) -> None:
        self._words[:] = 0
