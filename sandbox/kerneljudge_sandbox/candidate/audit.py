"""The candidate's part in an audit: it queues a call's work, which waits until the inputs are revealed.

The outside clock therefore sees the GPU's work and not Python's, and a tampered harness gains nothing by
skipping a step.
"""

from collections.abc import Callable

from kerneljudge_sandbox.ipc.candidate_messages import TensorSlot
from kerneljudge_sandbox.runtime.arena import Arena
from kerneljudge_sandbox.runtime.calls import checked_outputs, dimension_order
from kerneljudge_sandbox.runtime.cuda_driver import checked, cuda
from kerneljudge_sandbox.runtime.output_pool import OutputPool
from kerneljudge_sandbox.runtime.sync_flags import Flag, SyncFlags
from kerneljudge_sandbox.runtime.timers import GpuTimer

_COLLECTION_TIMEOUT_S = 1


class AuditedCalls:
    """The runner of calls under the referee's outside clock."""

    def __init__(self, timer: GpuTimer, sync_flags: SyncFlags) -> None:
        self._timer = timer
        self._sync_flags = sync_flags
        self.pool = OutputPool()

    def run(
        self, number: int, call: Callable[[], list[object]], arena: Arena, slots: list[TensorSlot]
    ) -> list[list[int]]:
        """Make one call. Returns the order of each output's dimensions, since the referee gets only bytes."""
        timer, stream, sync_flags = self._timer, self._timer.stream, self._sync_flags
        places = [arena.bytes_of(slot).data_ptr() for slot in slots]
        large = self.pool.addresses(slots)
        with self.pool.in_use():
            sync_flags.wait_on_stream(stream, Flag.GATE, number)
            timer.hold_streams()
            sync_flags.set(Flag.STARTED, number)
            returned = call()
            timer.join_streams()
            outputs = checked_outputs(returned, slots, "cuda")
            placed = all(outputs[index].data_ptr() == address for index, address in large.items())
            for index, (output, slot) in enumerate(zip(outputs, slots, strict=True)):
                if slot.size_bytes and not (placed and index in large):
                    checked(cuda.cuMemcpyDtoDAsync(places[index], output.data_ptr(), slot.size_bytes, stream))
            if not placed:
                sync_flags.set_on_stream(stream, Flag.COPIED, number)
            sync_flags.set_on_stream(stream, Flag.FINISHED, number)
            sync_flags.set(Flag.QUEUED, number)
        timer.synchronise()
        sync_flags.wait_for(
            Flag.COLLECTED, number, _COLLECTION_TIMEOUT_S
        )  # Until the referee has the outputs, the next call's streams would compete with it for the GPU.
        return [dimension_order(output) for output in outputs]
