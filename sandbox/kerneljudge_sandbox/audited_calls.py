"""The candidate's part in an audit: it queues a call behind a gate, before the inputs are there.

So the outside clock sees the GPU's work and not Python's, and nothing here is worth skipping.
"""

from collections.abc import Callable

import torch

from kerneljudge_sandbox.arena import Arena
from kerneljudge_sandbox.bell import BELL_BYTES, Bell, Cue
from kerneljudge_sandbox.driver import checked, cuda
from kerneljudge_sandbox.outbox import OutboxPool
from kerneljudge_sandbox.outputs import checked_outputs, dimension_order
from kerneljudge_sandbox.protocol import Slot
from kerneljudge_sandbox.timers import GpuTimer


class AuditedCalls:
    def __init__(self, timer: GpuTimer, bell_file: int) -> None:
        self._timer = timer
        self._bell = Bell(bell_file)
        checked(cuda.cuMemHostRegister(self._bell.address, BELL_BYTES, cuda.CU_MEMHOSTREGISTER_DEVICEMAP))
        self._bell_on_gpu = int(checked(cuda.cuMemHostGetDevicePointer(self._bell.address, 0)))
        self.pool = OutboxPool()

    def run(
        self, number: int, call: Callable[[], list[object]], arena: Arena, slots: list[Slot]
    ) -> list[list[int]]:
        """Returns the order of each output's dimensions, for the referee gets only their bytes."""
        timer, stream = self._timer, self._timer.stream
        places = [arena.tensor(slot).view(-1) for slot in slots]
        large = self.pool.addresses(slots)
        with self.pool.in_use():
            checked(cuda.cuStreamWaitValue32(stream, self._bell_on_gpu + Cue.GATE, number, 0))
            timer.hold_streams()
            self._bell.ring(Cue.STARTED, number)
            returned = call()
            timer.join_streams()
            outputs = checked_outputs(returned, slots, "cuda")
            placed = all(outputs[index].data_ptr() == address for index, address in large.items())
            for index, (output, place) in enumerate(zip(outputs, places, strict=True)):
                if not (placed and index in large):
                    _copy_as_it_lies(output, place)
            if not placed:
                checked(cuda.cuStreamWriteValue32(stream, self._bell_on_gpu + Cue.COPIED, number, 0))
            checked(cuda.cuStreamWriteValue32(stream, self._bell_on_gpu + Cue.FINISHED, number, 0))
            self._bell.ring(Cue.QUEUED, number)
        timer.synchronise()
        return [dimension_order(output) for output in outputs]


def _copy_as_it_lies(output: torch.Tensor, place: torch.Tensor) -> None:
    if size_bytes := place.nbytes:  # On the default stream, whichever the submission has left current.
        checked(cuda.cuMemcpyDtoDAsync(place.data_ptr(), output.data_ptr(), size_bytes, 0))
