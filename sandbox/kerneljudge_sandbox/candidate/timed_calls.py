"""The candidate's part in a timed call on a GPU: it makes the call, and says where the outputs are."""

import time

import torch

from kerneljudge_sandbox.ipc.call_spec import CallSpec, TensorSlot
from kerneljudge_sandbox.ipc.candidate_messages import SHARED_OUTPUTS_START, CallsFinished
from kerneljudge_sandbox.runtime.arena import Arena
from kerneljudge_sandbox.runtime.calls import PreparedCall, checked_outputs, dimension_order
from kerneljudge_sandbox.runtime.cuda_driver import checked, cuda, synchronise
from kerneljudge_sandbox.runtime.output_sharing import OutputExporter
from kerneljudge_sandbox.runtime.timing.gate import Gate


class TimedCalls:
    """The runner of calls that the referee's clock times."""

    def __init__(self, gate: Gate, exporter: OutputExporter, arena: Arena) -> None:
        self._gate = gate
        self._exporter = exporter
        self._arena = arena

    def run(self, number: int, spec: CallSpec, call: PreparedCall, finished: CallsFinished) -> None:
        """Make one call, and add what there is to report of it to `finished`."""
        outputs, positions, host_us = list[torch.Tensor](), list[int](), list[float]()
        passes = zip(self._gate.passes_of(number, spec), call.passes, spec.passes, strict=True)
        for pass_number, run, part in passes:
            started = time.perf_counter()
            returned = run()
            pass_us = (time.perf_counter() - started) * 1e6
            # If the clock is running already, the signal goes first, so that our own steps are not timed.
            if is_late := self._gate.is_open(pass_number):
                self._gate.signal_finished(pass_number)
            new = checked_outputs(returned, spec, part, "cuda")
            outputs += new
            slots = spec.outputs[part.outputs]
            positions += [self._position_of(*pair, is_late=is_late) for pair in zip(new, slots, strict=True)]
            self._gate.flags.write_positions(positions)
            if not is_late:
                self._gate.signal_finished(pass_number)
                host_us.append(pass_us)  # That of a late pass could include waiting for the gate.
        if len(host_us) == len(call.passes):
            finished.host_us.append(sum(host_us))
        finished.dimension_orders.append(list(map(dimension_order, outputs)))

    def _position_of(self, output: torch.Tensor, slot: TensorSlot, *, is_late: bool) -> int:
        """Where the referee can read an output. One out of its reach is copied, and that is timed."""
        if slot.size_bytes == 0:
            return slot.offset
        if self._arena.holds(output):
            return output.data_ptr() - self._arena.address
        if (shared_offset := self._exporter.offset_of(output)) is not None:
            return SHARED_OUTPUTS_START + shared_offset
        stream, target = self._gate.stream, self._arena.address + slot.offset
        stream.join_other_streams()
        checked(cuda.cuMemcpyDtoDAsync(target, output.data_ptr(), slot.size_bytes, stream.handle))
        if is_late:
            synchronise("cuda")
        return slot.offset
