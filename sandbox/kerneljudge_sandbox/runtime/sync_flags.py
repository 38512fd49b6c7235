"""Sync flags: a page of shared host memory through which the referee follows and paces a candidate's calls.

The candidate can write anything there, so the referee takes its times from clocks of its own.
"""

import mmap
import time
from enum import IntEnum

import numpy

from kerneljudge_sandbox.runtime.cuda_driver import checked, cuda

SYNC_FLAGS_BYTES = mmap.PAGESIZE


class Flag(IntEnum):
    """The stages of a call. Each value is the byte offset of a word in the page.

    That word holds the number, from 1, of the latest call to have reached the stage.
    """

    STARTED = 0
    """The candidate has begun to queue the call's work."""
    QUEUED = 64
    """All of the call's work is queued on the GPU, where it waits for `GATE`."""
    GATE = 128
    """The referee has put the inputs in the arena, so the work may start."""
    COPIED = 192
    """The large outputs were copied to the arena, because they were not allocated in the output pool."""
    FINISHED = 256
    """The outputs are complete."""
    COLLECTED = 320
    """The referee has its copy of the outputs."""
    TIMER_STARTING = 384
    """The candidate's timer is about to start. This flag and the next are for spot checks."""
    TIMER_STOPPED = 448


class SyncFlags:
    """One process's mapping of the page, which both the host and the GPU can write and wait on."""

    def __init__(self, file: int) -> None:
        self._words = numpy.frombuffer(mmap.mmap(file, SYNC_FLAGS_BYTES), dtype=numpy.uint32)
        self.last_seen_unset = 0.0
        """A time, by `perf_counter`, at which the flag last waited for was still unset."""
        address = self._words.ctypes.data
        checked(cuda.cuMemHostRegister(address, SYNC_FLAGS_BYTES, cuda.CU_MEMHOSTREGISTER_DEVICEMAP))
        self._on_gpu = int(checked(cuda.cuMemHostGetDevicePointer(address, 0)))

    def set(self, flag: Flag, number: int) -> None:
        """Set a flag for that call now, from the host."""
        self._words[flag // 4] = number

    def set_on_stream(self, stream: object, flag: Flag, number: int) -> None:
        """Set a flag for that call once the stream has done the work queued so far."""
        checked(cuda.cuStreamWriteValue32(stream, self._on_gpu + flag, number, 0))

    def increment_on_stream(self, stream: object, flag: Flag) -> None:
        """Like `set_on_stream`, for the next call. The call that last set the flag must have finished."""
        self.set_on_stream(stream, flag, int(self._words[flag // 4]) + 1)

    def wait_on_stream(self, stream: object, flag: Flag, number: int) -> None:
        """Make the stream's later work wait until the flag is set for that call."""
        checked(cuda.cuStreamWaitValue32(stream, self._on_gpu + flag, number, 0))

    def wait_for(self, flag: Flag, number: int, seconds: float) -> bool:
        """Wait on the host for up to `seconds`, and return whether the flag was set.

        It spins without yielding: on a busy host each yield would give the core away for milliseconds.
        """
        deadline = (now := time.perf_counter()) + seconds
        while not self.is_set(flag, number):
            self.last_seen_unset, now = now, time.perf_counter()
            if now > deadline:
                return False
        return True

    def is_set(self, flag: Flag, number: int) -> bool:
        return bool(self._words[flag // 4] >= number)

    def clear(self) -> None:
        self._words[:] = 0
