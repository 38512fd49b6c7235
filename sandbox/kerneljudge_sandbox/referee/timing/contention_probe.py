"""Detection of other work on the GPU."""

import time

from kerneljudge_sandbox.ipc.referee_messages import ContentionProbed
from kerneljudge_sandbox.runtime.cuda_driver import checked, cuda
from kerneljudge_sandbox.runtime.timers import GpuTimer

_REPEATS = 3
_CONTEXT_SWITCH_S = 0.0003
_QUEUEING_US = 300


class ContentionProbe:
    """A small, fixed piece of GPU work, which takes longer if anything else is running there."""

    def __init__(self, timer: GpuTimer) -> None:
        self._timer = timer
        self._events = [checked(cuda.cuEventCreate(0)) for _ in range(2)]

    def measure(self) -> ContentionProbed:
        """The shortest times of a few runs, since noise can only lengthen them."""
        waiting_us, flushing_us = map(min, zip(*(self._once() for _ in range(_REPEATS)), strict=True))
        return ContentionProbed(waiting_us=max(waiting_us, 0), flushing_us=flushing_us)

    def _once(self) -> tuple[float, float]:
        timer, (start, end) = self._timer, self._events
        time.sleep(_CONTEXT_SWITCH_S)
        asked = time.perf_counter()
        timer.delay(_QUEUEING_US)
        checked(cuda.cuEventRecord(start, timer.stream))
        timer.flush_cache()
        checked(cuda.cuEventRecord(end, timer.stream))
        timer.synchronise()
        total_us = (time.perf_counter() - asked) * 1e6
        flushing_us = 1000 * checked(cuda.cuEventElapsedTime(start, end))
        return total_us - _QUEUEING_US - flushing_us, flushing_us
