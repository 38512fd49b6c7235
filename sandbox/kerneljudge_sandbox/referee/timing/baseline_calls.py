"""The referee's timed calls of a baseline. Like a submission's, they get new inputs at the same addresses."""

from collections.abc import Callable

import torch

from kerneljudge_sandbox.ipc.candidate_messages import CallSpec
from kerneljudge_sandbox.referee.case_generator import CaseGenerator
from kerneljudge_sandbox.referee.expected_call import ExpectedCall, calibration_call
from kerneljudge_sandbox.referee.shared_buffers import SharedBuffers
from kerneljudge_sandbox.referee.timing.baselines import Baselines, wall_time_us
from kerneljudge_sandbox.runtime.calls import CALIBRATION_CALLEE, prepare_call
from kerneljudge_sandbox.runtime.cuda_driver import synchronise
from kerneljudge_sandbox.runtime.timing.gate import Gate

_MAX_DRAWN_BYTES = 128 << 20


class BaselineCalls:
    """The runner of the current case's baselines."""

    def __init__(self, generator: CaseGenerator, buffers: SharedBuffers) -> None:
        self.baselines = Baselines(generator.reference, generator.problem_spec)
        self._generator = generator
        self._buffers = buffers
        self._drawn: list[ExpectedCall] = []

    def draw_ahead(self, calls: int, example: ExpectedCall) -> None:
        """Draw small inputs now, so that other evaluations need not wait for that."""
        if calls * example.arena_bytes < _MAX_DRAWN_BYTES:
            self._drawn = [self._generator.draw_inputs() for _ in range(calls)]
            synchronise(self._generator.reference.device)

    def time_without_gpu(self, name: str) -> float:
        """Make one call of a baseline on a worker that has no GPU, and return its time."""
        with self.baselines.prepared_call(name, *self._new_inputs()) as call:
            return wall_time_us(call)

    def run_behind_gate(self, gate: Gate, name: str, calls: int) -> None:
        """Make calls of a baseline for the baseline timer to time."""
        for number in range(1, calls + 1):
            spec, tensors = self._new_inputs()
            with self.baselines.prepared_call(name, spec, tensors) as call:
                _run_call(gate, number, spec, call)

    def calibrate_behind_gate(self, gate: Gate, calls: int) -> None:
        """Make calibration calls for the baseline timer to time."""
        call = calibration_call("cuda")
        tensors = self._buffers.place_inputs(call)
        for number in range(1, calls + 1):
            _run_call(gate, number, call.spec, prepare_call(CALIBRATION_CALLEE, call.spec, tensors))

    def _new_inputs(self) -> tuple[CallSpec, list[torch.Tensor]]:
        call = self._drawn.pop() if self._drawn else self._generator.draw_inputs()
        return call.spec, self._buffers.place_inputs(call)


def _run_call(gate: Gate, number: int, spec: CallSpec, call: Callable[[], object]) -> None:
    synchronise("cuda")  # The inputs must be complete before the baseline timer flushes the cache.
    gate.begin_call(number, spec)
    _outputs = call()  # They are kept until the clock stops, as a submission's are.
    gate.signal_finished(number)
    gate.end_call(number)
