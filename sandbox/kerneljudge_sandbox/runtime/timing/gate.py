"""The timed process's part in a timed call: it queues the call's work, which waits until the clock runs.

The clock therefore sees the GPU's work, and not the time that Python takes to launch it.
"""

import functools
import math
from collections import deque
from collections.abc import Iterator

from kerneljudge_sandbox.ipc.call_spec import CallSpec, TensorSlot
from kerneljudge_sandbox.runtime.cuda_driver import checked, cuda, peak_bytes_per_us, synchronise
from kerneljudge_sandbox.runtime.timing.gpu_stream import GpuStream
from kerneljudge_sandbox.runtime.timing.sync_flags import Flag, SyncFlags

_LONG_COPY_US = 1000  # Half of the time slice that the GPU gives a context.
_HARDWARE_QUEUES = 8  # The default of CUDA_DEVICE_MAX_CONNECTIONS.


class Gate:
    """The gate in front of a process's timed calls."""

    def __init__(self, stream: GpuStream) -> None:
        self.stream = stream
        self.flags = SyncFlags()
        self._long_copy_bytes = _LONG_COPY_US * peak_bytes_per_us() / 2
        self._were_late: deque[bool] = deque(maxlen=2)
        """For the latest calls, whether the host was still in the call when the gate opened."""

    def passes_of(self, number: int, call: CallSpec) -> Iterator[int]:
        """Yield the number of each pass of that call, from 1. For each, run it and use `signal_finished`."""
        last = number * len(call.passes)
        self.begin_call(last - 1 if call.backward else last, call)
        if call.backward:
            yield last - 1
            self.begin_backward(last, call)
        yield last
        self.end_call(last)

    def begin_call(self, number: int, call: CallSpec) -> None:
        """Make all later work, on any stream, wait until the gate opens."""
        self.flags.set(Flag.STARTED, number)  # First, since any later step may wait for the GPU.
        self._close(number, call.inputs)

    def begin_backward(self, number: int, call: CallSpec) -> None:
        """Have the forward pass's outputs collected, and make all later work wait for the next gate."""
        self._signal_queued(number - 1)
        self._close(number, 2 * call.inputs[call.passes[-1].inputs])  # Those outputs are as large again.

    def _close(self, number: int, copied: list[TensorSlot]) -> None:
        """Close a gate, before which the clock copies tensors of those sizes."""
        self.flags.wait_on_stream(self.stream.handle, Flag.GATE, number)
        if sum(slot.size_bytes for slot in copied) > self._long_copy_bytes:
            # A side stream that waits for another stream keeps the GPU, and would interrupt the copying of
            # the inputs. A wait for a flag does not, so one goes first in each hardware queue.
            for stream in self._stream_in_each_queue:
                self.flags.wait_on_stream(stream, Flag.GATE, number)
        if any(self._were_late):
            # Copies to the host and work there need no context switch, so they would overlap with it.
            self.stream.delay(0)
        self.stream.hold_other_streams()

    def is_open(self, number: int) -> bool:
        return self.flags.is_set(Flag.GATE, number)

    def signal_finished(self, number: int) -> None:
        """Have the clock stopped when all streams have done the work queued so far."""
        self.stream.join_other_streams()
        self.flags.set_finished(self.stream.handle, number)

    def end_call(self, number: int) -> None:
        """Have the outputs collected, and wait for that."""
        self._signal_queued(number)
        synchronise("cuda")
        self.flags.wait_for(Flag.COLLECTED, number, math.inf)  # The worker enforces the time limit.

    def _signal_queued(self, number: int) -> None:
        self.flags.set(Flag.QUEUED, number)
        self._were_late.append(self.is_open(number))

    @functools.cached_property
    def _stream_in_each_queue(self) -> list[object]:
        non_blocking = cuda.CUstream_flags.CU_STREAM_NON_BLOCKING
        return [checked(cuda.cuStreamCreate(non_blocking)) for _ in range(_HARDWARE_QUEUES)]
