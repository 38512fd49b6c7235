"""Timers for one call. The referee and the candidate use the same code, so that neither is favoured."""

import random
import time
from collections.abc import Callable
from typing import Protocol, TypeVar

import numpy
import torch

from kerneljudge.models.results import Device
from kerneljudge_sandbox.adapters import torch_internals
from kerneljudge_sandbox.runtime.cuda_driver import checked, cuda
from kerneljudge_sandbox.runtime.sync_flags import Flag, SyncFlags

T = TypeVar("T")

HOST_LEAD_US = 1000
"""How long the GPU is kept busy before a timed call, so that the host can queue the call's kernels."""
KERNELS_BEFORE_A_CALL = 2  # The timer's own: the cache flush and the delay.
_FLUSH_TIMES_L2 = 4


class Timer(Protocol):
    """The interface of a device's timer."""

    def time(self, call: Callable[[], T]) -> tuple[T, float]:
        """Make the call and wait for all of its work. Returns its result, and its time in µs."""

    def synchronise(self) -> None: ...


class WallTimer:
    """The timer for the CPU."""

    def time(self, call: Callable[[], T]) -> tuple[T, float]:
        started = time.perf_counter_ns()
        returned = call()
        return returned, max(time.perf_counter_ns() - started, 10) / 1000

    def synchronise(self) -> None:
        """Do nothing: work on the CPU has finished when its call returns."""


class GpuTimer:
    """The timer for a GPU, which flushes the cache before each call.

    Its events span the whole CUDA context, so work on any stream counts, with no round trip to the host.
    """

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
        self.sync_flags: SyncFlags | None = None
        """The flags to set at both ends of each timed interval, for the referee's spot checks."""

    def time(self, call: Callable[[], T]) -> tuple[T, float]:
        self.synchronise()
        cuda.cuCtxResetPersistingL2Cache()  # Persisting lines would outlast the flush. Older GPUs have none.
        with torch.cuda.stream(self._torch_stream):
            self.flush_cache()
            self.delay(HOST_LEAD_US)  # Meanwhile the host queues the call's kernels.
        self._increment_flag(Flag.TIMER_STARTING)
        checked(cuda.cuEventRecord(self._start, self.stream))
        self.hold_streams()
        returned = call()
        self.join_streams()
        self._stop()
        self.synchronise()
        return returned, max(1000 * checked(cuda.cuEventElapsedTime(self._start, self._end)), 0.01)

    def delay(self, time_us: float) -> None:
        """Keep the current stream busy for that long."""
        torch_internals.spin_gpu(int(time_us * self._cycles_per_us))

    def flush_cache(self) -> None:
        self._flush.zero_()

    def hold_streams(self) -> None:
        """Make later work on every stream wait for the work that `stream` has so far."""
        checked(cuda.cuEventRecord(self._gate, self.stream))
        checked(cuda.cuCtxWaitEvent(self._context, self._gate))

    def join_streams(self) -> None:
        """Make `stream` wait for the work that all other streams have so far."""
        checked(cuda.cuCtxRecordEvent(self._context, self._joined))
        checked(cuda.cuStreamWaitEvent(self.stream, self._joined, 0))

    def synchronise(self) -> None:
        checked(cuda.cuCtxSynchronize())

    def _stop(self) -> None:
        """Record the end event, and set the flag that says so.

        After the event the flag adds nothing to the time. But a GPU that is already waiting for the host may
        switch to another context between the two, so in that case the flag goes first.
        """
        is_waiting = (
            self.sync_flags is not None and cuda.cuEventQuery(self._start)[0] == cuda.CUresult.CUDA_SUCCESS
        )
        if is_waiting:
            self._increment_flag(Flag.TIMER_STOPPED)
        checked(cuda.cuEventRecord(self._end, self.stream))
        if not is_waiting:
            self._increment_flag(Flag.TIMER_STOPPED)

    def _increment_flag(self, flag: Flag) -> None:
        if self.sync_flags is not None:
            self.sync_flags.increment_on_stream(self.stream, flag)


def open_timer(device: Device) -> Timer:
    """The device's timer. On a GPU this also starts CUDA."""
    return GpuTimer() if device == "cuda" else WallTimer()


def seed_generators(seed: int) -> None:
    """Seed the random generators of torch, Python and NumPy.

    It avoids `torch.manual_seed`, which spends a millisecond on devices that are absent.
    """
    torch.default_generator.manual_seed(seed)
    for generator in torch.cuda.default_generators:
        generator.manual_seed(seed)
    random.seed(seed)
    numpy.random.seed(seed % 2**32)
