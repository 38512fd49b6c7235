"""The candidate's part in an audit: it queues a call behind a gate, before the inputs are there.

So the outside clock sees the GPU's work and not Python's, and nothing here is worth skipping.
"""

from collections.abc import Callable

from kerneljudge_sandbox.arena import Arena
from kerneljudge_sandbox.bell import Bell, Cue
from kerneljudge_sandbox.driver import checked, cuda
from kerneljudge_sandbox.outbox import OutboxPool
from kerneljudge_sandbox.outputs import checked_outputs, dimension_order
from kerneljudge_sandbox.protocol import Slot
from kerneljudge_sandbox.timers import GpuTimer

_TAKING_S = 1


class AuditedCalls:
    def __init__(self, timer: GpuTimer, bell: Bell) -> None:
        self._timer = timer
        self._bell = bell
        self.pool = OutboxPool()

    def run(
        self, number: int, call: Callable[[], list[object]], arena: Arena, slots: list[Slot]
    ) -> list[list[int]]:
        """Returns the order of each output's dimensions, for the referee gets only their bytes."""
        timer, stream, bell = self._timer, self._timer.stream, self._bell
        places = [arena.bytes_of(slot).data_ptr() for slot in slots]
        large = self.pool.addresses(slots)
        with self.pool.in_use():
            bell.hold(stream, Cue.GATE, number)
            timer.hold_streams()
            bell.ring(Cue.STARTED, number)
            returned = call()
            timer.join_streams()
            outputs = checked_outputs(returned, slots, "cuda")
            placed = all(outputs[index].data_ptr() == address for index, address in large.items())
            for index, (output, slot) in enumerate(zip(outputs, slots, strict=True)):
                if slot.size_bytes and not (placed and index in large):
                    checked(cuda.cuMemcpyDtoDAsync(places[index], output.data_ptr(), slot.size_bytes, stream))
            if not placed:
                bell.ring_from(stream, Cue.COPIED, number)
            bell.ring_from(stream, Cue.FINISHED, number)
            bell.ring(Cue.QUEUED, number)
        timer.synchronise()
        bell.await_cue(Cue.TAKEN, number, _TAKING_S)  # The next call's streams would compete for the GPU.
        return [dimension_order(output) for output in outputs]
