"""The baselines that a submission's time is compared with: forms of the reference, and the problem's own."""

import contextlib
from typing import Any

import torch

from kerneljudge_sandbox.adapters import torch_internals
from kerneljudge_sandbox.ipc.referee_messages import LoadProblem
from kerneljudge_sandbox.referee.expected_call import ExpectedCall
from kerneljudge_sandbox.referee.module_state import copy_model, copy_model_to_cpu, to_cpu
from kerneljudge_sandbox.referee.reference import ProblemFault, Reference, attributing_to_problem
from kerneljudge_sandbox.referee.torch_flags import fp32_precision
from kerneljudge_sandbox.runtime.arguments import unpack
from kerneljudge_sandbox.runtime.calls import prepare_call
from kerneljudge_sandbox.runtime.timers import Timer, WallTimer

_HOST_CALLS = 10
_HOST_US = 1_000_000
_RECOMPILES = 1 << 16


class Baselines:
    """The baselines of one case. One that a request only wants reported is dropped if it cannot run."""

    def __init__(self, reference: Reference, problem_spec: LoadProblem, timer: Timer) -> None:
        self._reference = reference
        self._timer = timer
        self._needed = [
            problem_spec.baseline or next(iter(reference.baselines), "eager"),
            *reference.baselines,
        ]
        self.names = list(dict.fromkeys([*self._needed, *problem_spec.other_baselines]))
        """The baselines' names. The one that is scored against comes first."""
        self._model_copies: dict[str, Any] = {}

    def time(self, call: ExpectedCall, eager_us: float) -> dict[str, float]:
        """Each baseline's time for a call. The eager reference has been timed already, at `eager_us`."""
        times_us = {}
        for name in list(self.names):
            try:
                with attributing_to_problem(f"its baseline {name}"):
                    times_us[name] = self._time_one(name, call, eager_us)
            except ProblemFault:
                if name in self._needed:
                    raise
                self.names.remove(name)
        return times_us

    def time_on_host(self, call: ExpectedCall) -> list[float]:
        """The reference's times on the CPU, or an empty list if it cannot run there.

        The first call is a warm-up and is left out, unless it alone has used up the time.
        """
        times_us: list[float] = []
        with contextlib.suppress(ProblemFault), attributing_to_problem("its baseline cpu"):
            callee = copy_model_to_cpu(self._reference.callee, call.state)
            while len(times_us) <= _HOST_CALLS and sum(times_us) < _HOST_US:
                tensors = [to_cpu(tensor) for tensor in call.copy_inputs()]
                times_us.append(WallTimer().time(prepare_call(callee, call.spec, tensors))[1])
        return times_us[1:] or times_us

    def _time_one(self, name: str, call: ExpectedCall, eager_us: float) -> float:
        if make := self._reference.baselines.get(name):
            return self._timer.time(make(*unpack(call.spec.arguments, call.copy_inputs())))[1]
        if name == "eager":
            return eager_us
        with fp32_precision("tf32") if name == "tf32" else contextlib.nullcontext():
            if name not in self._model_copies:
                self._model_copies[name] = self._warmed_copy(name, call)
            ready = prepare_call(self._model_copies[name], call.spec, call.copy_inputs())
            return self._timer.time(ready)[1]

    def _warmed_copy(self, name: str, call: ExpectedCall) -> Any:
        """A copy of the reference for one baseline, after its slow first call.

        The reference itself must see the same calls as the submission, and no others.
        """
        callee: Any = copy_model(self._reference.callee, call.state, in_float64=False)
        if name == "compile":
            # Past the default limit, as in a sweep, torch would silently go back to eager mode.
            torch_internals.set_recompile_limit(_RECOMPILES)
            callee = torch.compile(callee, dynamic=False)
        prepare_call(callee, call.spec, call.copy_inputs())()
        return callee
