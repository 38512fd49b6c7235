"""Detection of other work on the GPU."""

import time

from kerneljudge_sandbox.ipc.baseline_timer_messages import ContentionProbed
from kerneljudge_sandbox.runtime.cuda_driver import checked, cuda, synchronise
from kerneljudge_sandbox.runtime.timing.gpu_stream import GpuStream

_CONTEXT_SWITCH_S = 0.0003
_QUEUEING_US = 300


class ContentionProbe:
    """A small, fixed piece of GPU work, which takes longer if anything else is running there."""

    def __init__(self, stream: GpuStream) -> None:
        self._stream = stream
        self._events = [checked(cuda.cuEventCreate(0)) for _ in range(2)]

    def measure(self) -> ContentionProbed:
        stream, (start, end) = self._stream, self._events
        time.sleep(_CONTEXT_SWITCH_S)
        asked = time.perf_counter()
        stream.delay(_QUEUEING_US)
        checked(cuda.cuEventRecord(start, stream.handle))
        stream.flush_buffer.zero_()
        checked(cuda.cuEventRecord(end, stream.handle))
        synchronise("cuda")
        total_us = (time.perf_counter() - asked) * 1e6
        flushing_us = 1000 * checked(cuda.cuEventElapsedTime(start, end))
        return ContentionProbed(waiting_us=total_us - _QUEUEING_US - flushing_us, flushing_us=flushing_us)
