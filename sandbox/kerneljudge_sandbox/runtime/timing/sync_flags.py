"""Sync flags: shared host memory through which a timed process and the clock's process signal to each other.

The timed process can write anything there. So the flags only say when to act, and never how long a call took.
"""

import mmap
import os
import time
from collections.abc import Sequence
from enum import IntEnum

import numpy

from kerneljudge_sandbox.ipc.candidate_messages import MAX_OUTPUTS, SYNC_FLAGS_BYTES
from kerneljudge_sandbox.runtime.cuda_driver import checked, cuda


class Flag(IntEnum):
    """The stages of a timed call. Each value is the byte offset of a word in the shared memory.

    That word holds the number, from 1, of the latest call to have reached the stage. A call with a backward
    pass takes two numbers.
    """

    STARTED = 0
    """The timed process has begun to queue the call's work."""
    QUEUED = 64
    """All of the call's work is queued on the GPU, and the positions of its outputs are written."""
    GATE = 128
    """The inputs are in place and the clock is running, so the work may start."""
    FINISHED = 192
    """The outputs are complete."""
    COLLECTED = 256
    """The clock has stopped and the outputs are copied, so the next call may be queued."""


class SyncFlags:
    """One process's mapping of the flags, which both the host and the GPU can write and wait on."""

    def __init__(self) -> None:
        self._inode: int | None = None

    def open(self, file: int) -> None:
        """Use the flags in that file from now on. The descriptor stays the caller's to close."""
        inode = os.fstat(file).st_ino
        if inode == self._inode:  # Mapping it again would wait for the driver while other processes start.
            return
        if self._inode is not None:
            checked(cuda.cuMemHostUnregister(self._address))
        self._words = numpy.frombuffer(mmap.mmap(file, SYNC_FLAGS_BYTES), dtype=numpy.uint32)
        self._positions = self._words.view(numpy.uint64)[-MAX_OUTPUTS:]
        self._address: int = self._words.ctypes.data
        checked(cuda.cuMemHostRegister(self._address, SYNC_FLAGS_BYTES, cuda.CU_MEMHOSTREGISTER_DEVICEMAP))
        self._on_gpu = int(checked(cuda.cuMemHostGetDevicePointer(self._address, 0)))
        self._inode = inode

    def set(self, flag: Flag, number: int) -> None:
        """Set a flag for that call now, from the host."""
        self._words[flag // 4] = number

    def open_gate(self, stream: object, number: int) -> None:
        """Set `GATE` for that call once the stream has done the work queued so far."""
        checked(cuda.cuStreamWriteValue32(stream, self._on_gpu + Flag.GATE, number, 0))

    def set_finished(self, stream: object, number: int) -> None:
        """Set `FINISHED` for that call once the stream has done the work queued so far.

        A tampered harness can save this step's time by taking it before the work. After a kernel, a memset
        takes about 2 µs less than `cuStreamWriteValue32`.
        """
        checked(cuda.cuMemsetD32Async(self._on_gpu + Flag.FINISHED, number, 1, stream))

    def wait_on_stream(self, stream: object, flag: Flag, number: int) -> None:
        """Make the stream's later work wait until the flag is set. Other contexts get the GPU meanwhile."""
        checked(cuda.cuStreamWaitValue32(stream, self._on_gpu + flag, number, 0))

    def wait_for(self, flag: Flag, number: int, seconds: float) -> bool:
        """Wait on the host for up to `seconds`, and return whether the flag was set.

        It spins without yielding: on a busy host each yield would give the core away for milliseconds.
        """
        deadline = time.perf_counter() + seconds
        while not self.is_set(flag, number):
            if time.perf_counter() > deadline:
                return False
        return True

    def is_set(self, flag: Flag, number: int) -> bool:
        return bool(self._words[flag // 4] >= number)

    def write_positions(self, positions: Sequence[int]) -> None:
        """Say where each output of the current call is: see `SHARED_OUTPUTS_START`."""
        self._positions[: len(positions)] = positions

    def read_positions(self, outputs: int) -> list[int]:
        return [int(position) for position in self._positions[:outputs]]
