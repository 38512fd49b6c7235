"""Timing one call. The referee and the candidate use the same code, so that neither is favoured."""

import random
import time
from collections.abc import Callable
from typing import Protocol, TypeVar

import numpy
import torch

from kerneljudge.models.results import Device
from kerneljudge_sandbox.runtime.cuda_driver import checked, cuda
from kerneljudge_sandbox.runtime.sync_flags import Flag, SyncFlags

T = TypeVar("T")

HOST_LEAD_US = 1000
KERNELS_BEFORE_A_CALL = 2  # The flush and the delay.
_FLUSH_TIMES_L2 = 4


class Timer(Protocol):
    def time(self, call: Callable[[], T]) -> tuple[T, float]:
        """What the call returned, and its time in µs. All of its work has finished."""

    def synchronise(self) -> None: ...


class WallTimer:
    def time(self, call: Callable[[], T]) -> tuple[T, float]:
        started = time.perf_counter_ns()
        returned = call()
        return returned, max(time.perf_counter_ns() - started, 10) / 1000

    def synchronise(self) -> None:
        """Work on the CPU has finished when its call returns."""


class GpuTimer:
    """Events that span the whole context, so that work on any stream counts, with no host round trip."""

    def __init__(self) -> None:
        l2_bytes = torch.cuda.get_device_properties(0).L2_cache_size
        self._flush = torch.empty(_FLUSH_TIMES_L2 * l2_bytes // 4, dtype=torch.int32, device="cuda").zero_()
        self._context = checked(cuda.cuCtxGetCurrent())
        self._torch_stream = torch.cuda.default_stream()
        self.stream = cuda.CUstream(self._torch_stream.cuda_stream)
        self._start, self._end = (checked(cuda.cuEventCreate(0)) for _ in range(2))
        untimed = cuda.CUevent_flags.CU_EVENT_DISABLE_TIMING
        self._gate, self._joined = (checked(cuda.cuEventCreate(untimed)) for _ in range(2))
        clock_rate = cuda.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_CLOCK_RATE
        clock_khz = checked(cuda.cuDeviceGetAttribute(clock_rate, checked(cuda.cuCtxGetDevice())))
        self._cycles_per_us = clock_khz / 1000
        self.bell: SyncFlags | None = None
        """Rung at both ends of each timed interval, for the referee's spot checks."""

    def time(self, call: Callable[[], T]) -> tuple[T, float]:
        self.synchronise()
        cuda.cuCtxResetPersistingL2Cache()  # Such lines would outlast the flush. Older GPUs have none.
        with torch.cuda.stream(self._torch_stream):
            self.flush_cache()
            self.delay(HOST_LEAD_US)  # Meanwhile the host queues the call's kernels.
        self._announce(Flag.TIMER_STARTING)
        checked(cuda.cuEventRecord(self._start, self.stream))
        self.hold_streams()
        returned = call()
        self.join_streams()
        self._stop()
        self.synchronise()
        return returned, max(1000 * checked(cuda.cuEventElapsedTime(self._start, self._end)), 0.01)

    def delay(self, time_us: float) -> None:
        torch.cuda._sleep(int(time_us * self._cycles_per_us))

    def flush_cache(self) -> None:
        self._flush.zero_()

    def hold_streams(self) -> None:
        """No stream starts later work before `stream` has come this far."""
        checked(cuda.cuEventRecord(self._gate, self.stream))
        checked(cuda.cuCtxWaitEvent(self._context, self._gate))

    def join_streams(self) -> None:
        """`stream` waits for the work that all others have now."""
        checked(cuda.cuCtxRecordEvent(self._context, self._joined))
        checked(cuda.cuStreamWaitEvent(self.stream, self._joined, 0))

    def synchronise(self) -> None:
        checked(cuda.cuCtxSynchronize())

    def _stop(self) -> None:
        """The cue costs nothing after the event. But a GPU that waits for the host may change hands there."""
        is_waiting = self.bell is not None and cuda.cuEventQuery(self._start)[0] == cuda.CUresult.CUDA_SUCCESS
        if is_waiting:
            self._announce(Flag.TIMER_STOPPED)
        checked(cuda.cuEventRecord(self._end, self.stream))
        if not is_waiting:
            self._announce(Flag.TIMER_STOPPED)

    def _announce(self, cue: Flag) -> None:
        if self.bell is not None:
            self.bell.ring_next_from(self.stream, cue)


def open_timer(device: Device) -> Timer:
    """On a GPU this also starts CUDA."""
    return GpuTimer() if device == "cuda" else WallTimer()


def seed_generators(seed: int) -> None:
    """As `torch.manual_seed` does, without its millisecond of bookkeeping for absent devices."""
    torch.default_generator.manual_seed(seed)
    for generator in torch.cuda.default_generators:
        generator.manual_seed(seed)
    random.seed(seed)
    numpy.random.seed(seed % 2**32)
