"""The stream on which a process queues its own part of a timed call, and the operations for that."""

import contextlib

import torch

from kerneljudge_sandbox.adapters import torch_internals
from kerneljudge_sandbox.runtime.cuda_driver import checked, cuda, device_attribute

HOST_LEAD_US = 1000
"""How long the host may spend on queueing a call's work before the call's time starts."""
_FLUSH_TIMES_L2 = 4


class GpuStream:
    """The GPU's default stream. Making one starts CUDA."""

    def __init__(self) -> None:
        l2_bytes = torch.cuda.get_device_properties(0).L2_cache_size
        words = _FLUSH_TIMES_L2 * l2_bytes // 4
        self.flush_buffer = torch.empty(words, dtype=torch.int32, device="cuda").zero_()
        """Memory whose overwriting leaves nothing else in the L2 cache."""
        self._context = checked(cuda.cuCtxGetCurrent())
        self._torch_stream = torch.cuda.default_stream()
        self.handle = cuda.CUstream(self._torch_stream.cuda_stream)
        untimed = cuda.CUevent_flags.CU_EVENT_DISABLE_TIMING
        self._held, self._joined = (checked(cuda.cuEventCreate(untimed)) for _ in range(2))
        self._cycles_per_us = device_attribute("CLOCK_RATE") / 1000
        self.delay(0)  # CUDA loads a kernel at its first use, which must not be behind a gate.

    def as_current(self) -> contextlib.AbstractContextManager[object]:
        """A context in which torch queues its work on this stream."""
        return torch.cuda.stream(self._torch_stream)

    def delay(self, time_us: float) -> None:
        """Keep torch's current stream busy for that long, with a kernel."""
        torch_internals.spin_gpu(int(time_us * self._cycles_per_us))

    def hold_other_streams(self) -> None:
        """Make later work on every stream wait for the work that this one has so far."""
        checked(cuda.cuEventRecord(self._held, self.handle))
        checked(cuda.cuCtxWaitEvent(self._context, self._held))

    def join_other_streams(self) -> None:
        """Make this stream wait for the work that all other streams have so far."""
        checked(cuda.cuCtxRecordEvent(self._context, self._joined))
        checked(cuda.cuStreamWaitEvent(self.handle, self._joined, 0))
