"""The baselines that a submission's time is compared with: forms of the reference, and the problem's own."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch

from kerneljudge_sandbox.adapters import torch_internals
from kerneljudge_sandbox.ipc.call_spec import CallSpec
from kerneljudge_sandbox.ipc.referee_messages import LoadProblem
from kerneljudge_sandbox.referee.expected_call import ExpectedCall
from kerneljudge_sandbox.referee.module_state import copy_model, copy_model_to_cpu, to_cpu
from kerneljudge_sandbox.referee.reference import ProblemFault, Reference, attributing_to_problem
from kerneljudge_sandbox.referee.torch_flags import fp32_precision
from kerneljudge_sandbox.runtime.calls import PreparedCall, arguments_of, prepare_call

_CPU_CALLS = 10
_CPU_US = 1_000_000
_RECOMPILES = 1 << 16


class Baselines:
    """The baselines of one case."""

    def __init__(self, reference: Reference, problem_spec: LoadProblem) -> None:
        self._reference = reference
        self._needed = [
            problem_spec.baseline or next(iter(reference.baselines), "eager"),
            *reference.baselines,
        ]
        self._names = list(dict.fromkeys([*self._needed, *problem_spec.other_baselines]))
        self._callees: dict[str, Any] = {"eager": reference.callee}

    def warm_up(self, call: ExpectedCall) -> list[str]:
        """Make each baseline's slow first call, and return their names, the one to score against first.

        One that a request only wants reported is left out if it cannot run.
        """
        names = []
        for name in self._names:
            try:
                self._first_call(name, call)
            except ProblemFault:
                if name in self._needed:
                    raise
            else:
                names.append(name)
        return names

    @contextlib.contextmanager
    def prepared_call(self, name: str, spec: CallSpec, tensors: list[torch.Tensor]) -> Iterator[PreparedCall]:
        """Yield a call of the baseline. Make it within the block."""
        with attributing_to_problem(f"its baseline {name}"):
            if make := self._reference.baselines.get(name):
                with torch.set_grad_enabled(spec.backward is not None):
                    run = self._reference.call_alone(lambda: make(*arguments_of(spec, tensors)))
                yield prepare_call(lambda *_: run(), spec, tensors) if spec.backward else PreparedCall([run])
            else:
                with fp32_precision("tf32") if name == "tf32" else contextlib.nullcontext():
                    yield prepare_call(self._callees[name], spec, tensors)

    def time_on_cpu(self, call: ExpectedCall) -> list[float]:
        """The reference's times on the CPU, or an empty list if it cannot run there.

        The first call is a warm-up and is left out, unless it alone has used up the time.
        """
        times_us: list[float] = []
        with contextlib.suppress(ProblemFault), attributing_to_problem("its baseline cpu"):
            callee = copy_model_to_cpu(self._reference.callee, call.state)
            while len(times_us) <= _CPU_CALLS and sum(times_us) < _CPU_US:
                tensors = [to_cpu(tensor) for tensor in call.copy_inputs()]
                times_us.append(wall_time_us(prepare_call(callee, call.spec, tensors)))
        return times_us[1:] or times_us

    def _first_call(self, name: str, call: ExpectedCall) -> None:
        if name not in self._reference.baselines:
            if name in self._callees:
                return
            with attributing_to_problem(f"its baseline {name}"):
                self._callees[name] = self._copy_of_reference(name, call)
        with self.prepared_call(name, call.spec, call.copy_inputs()) as run:
            self._reference.call_alone(run)

    def _copy_of_reference(self, name: str, call: ExpectedCall) -> Any:
        """A copy for one baseline, so that no baseline changes the state of another."""
        callee: Any = copy_model(self._reference.callee, call.state, in_float64=False)
        if name != "compile":
            return callee
        # Past the default limit, as in a sweep, torch would silently go back to eager mode.
        torch_internals.set_recompile_limit(_RECOMPILES)
        return torch.compile(callee, dynamic=False)


def wall_time_us(call: Callable[[], object]) -> float:
    """The time of a call whose work is all on the CPU."""
    started = time.perf_counter_ns()
    call()
    return max(time.perf_counter_ns() - started, 10) / 1000
