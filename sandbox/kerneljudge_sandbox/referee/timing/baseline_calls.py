"""The referee's timed calls of a baseline. Like a submission's, they get new inputs at the same addresses."""

import torch

from kerneljudge_sandbox.ipc.call_spec import CallSpec
from kerneljudge_sandbox.referee.case_generator import CaseGenerator
from kerneljudge_sandbox.referee.expected_call import ExpectedCall, calibration_call
from kerneljudge_sandbox.referee.shared_buffers import SharedBuffers
from kerneljudge_sandbox.referee.timing.baselines import Baselines, wall_time_us
from kerneljudge_sandbox.runtime.calls import CALIBRATION_CALLEE, PreparedCall, prepare_call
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

    def time_without_gpu(self, name: str) -> list[float]:
        """Make one call of a baseline on a worker that has no GPU, and return the time of each pass."""
        with self.baselines.prepared_call(name, *self._new_inputs()) as call:
            return list(map(wall_time_us, call.passes))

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


def _run_call(gate: Gate, number: int, spec: CallSpec, call: PreparedCall) -> None:
    synchronise("cuda")  # The inputs must be complete before the baseline timer flushes the cache.
    outputs = []  # They are kept until the clock stops, as a submission's are.
    for pass_number, run in zip(gate.passes_of(number, spec), call.passes, strict=True):
        outputs.append(run())
        gate.signal_finished(pass_number)
