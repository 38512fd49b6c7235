"""The stream on which a process queues its own part of a timed call, and the operations for that."""

import contextlib
import ctypes

import torch

from kerneljudge_sandbox.runtime.cuda_driver import checked, cuda, device_attribute

HOST_LEAD_US = 1000
"""How long the host may spend on queueing a call's work before the call's time starts."""
_FLUSH_TIMES_L2 = 4

_ONE_THREAD = (1, 1, 1, 1, 1, 1, 0)
"""The grid, block and shared memory of a launch with a single thread."""

# Another process's illegal address sets the GPU's cycle counter back. torch's sleep kernel then runs until
# the counter has caught up. This kernel compares without a sign, so it ends at once.
_DELAY_PTX = b"""
.version 7.0
.target sm_70
.address_size 64
.visible .entry delay(.param .u64 cycles) {
    .reg .u64 wanted, start, elapsed;
    .reg .pred is_early;
    ld.param.u64 wanted, [cycles];
    mov.u64 start, %clock64;
again:
    mov.u64 elapsed, %clock64;
    sub.u64 elapsed, elapsed, start;
    setp.lt.u64 is_early, elapsed, wanted;
    @is_early bra again;
    ret;
}
\0"""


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
        module = checked(cuda.cuModuleLoadData(_DELAY_PTX))
        self.delay_kernel = checked(cuda.cuModuleGetFunction(module, b"delay"))
        """A kernel that runs for the number of cycles in its one 64-bit argument."""
        self.delay(0)  # CUDA loads a kernel at its first use, which must not be behind a gate.

    def as_current(self) -> contextlib.AbstractContextManager[object]:
        """A context in which torch queues its work on this stream."""
        return torch.cuda.stream(self._torch_stream)

    def delay(self, time_us: float) -> None:
        """Keep this stream busy for that long, with a kernel."""
        arguments = (int(time_us * self._cycles_per_us),), (ctypes.c_uint64,)
        checked(cuda.cuLaunchKernel(self.delay_kernel, *_ONE_THREAD, self.handle, arguments, 0))

    def hold_other_streams(self) -> None:
        """Make later work on every stream wait for the work that this one has so far."""
        checked(cuda.cuEventRecord(self._held, self.handle))
        checked(cuda.cuCtxWaitEvent(self._context, self._held))

    def join_other_streams(self) -> None:
        """Make this stream wait for the work that all other streams have so far."""
        checked(cuda.cuCtxRecordEvent(self._context, self._joined))
        checked(cuda.cuStreamWaitEvent(self.handle, self._joined, 0))
