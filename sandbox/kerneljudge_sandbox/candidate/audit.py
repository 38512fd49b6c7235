"""The candidate's part in an audit: it queues a call behind a gate, before the inputs are there.

So the outside clock sees the GPU's work and not Python's, and nothing here is worth skipping.
"""

from collections.abc import Callable

from kerneljudge_sandbox.ipc.candidate_messages import TensorSlot
from kerneljudge_sandbox.runtime.arena import Arena
from kerneljudge_sandbox.runtime.calls import checked_outputs, dimension_order
from kerneljudge_sandbox.runtime.cuda_driver import checked, cuda
from kerneljudge_sandbox.runtime.output_pool import OutputPool
from kerneljudge_sandbox.runtime.sync_flags import Flag, SyncFlags
from kerneljudge_sandbox.runtime.timers import GpuTimer

_TAKING_S = 1


class AuditedCalls:
    def __init__(self, timer: GpuTimer, bell: SyncFlags) -> None:
        self._timer = timer
        self._bell = bell
        self.pool = OutputPool()

    def run(
        self, number: int, call: Callable[[], list[object]], arena: Arena, slots: list[TensorSlot]
    ) -> list[list[int]]:
        """Returns the order of each output's dimensions, for the referee gets only their bytes."""
        timer, stream, bell = self._timer, self._timer.stream, self._bell
        places = [arena.bytes_of(slot).data_ptr() for slot in slots]
        large = self.pool.addresses(slots)
        with self.pool.in_use():
            bell.hold(stream, Flag.GATE, number)
            timer.hold_streams()
            bell.ring(Flag.STARTED, number)
            returned = call()
            timer.join_streams()
            outputs = checked_outputs(returned, slots, "cuda")
            placed = all(outputs[index].data_ptr() == address for index, address in large.items())
            for index, (output, slot) in enumerate(zip(outputs, slots, strict=True)):
                if slot.size_bytes and not (placed and index in large):
                    checked(cuda.cuMemcpyDtoDAsync(places[index], output.data_ptr(), slot.size_bytes, stream))
            if not placed:
                bell.ring_from(stream, Flag.COPIED, number)
            bell.ring_from(stream, Flag.FINISHED, number)
            bell.ring(Flag.QUEUED, number)
        timer.synchronise()
        bell.await_cue(Flag.TAKEN, number, _TAKING_S)  # The next call's streams would compete for the GPU.
        return [dimension_order(output) for output in outputs]
