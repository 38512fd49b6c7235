"""What a submission's time is held against: the reference in several forms, and the problem's own."""

import contextlib
import importlib
from typing import Any

import torch

from kerneljudge_sandbox.ipc.referee_messages import LoadProblem
from kerneljudge_sandbox.referee.expected_call import ExpectedCall, copies
from kerneljudge_sandbox.referee.module_state import host_twin, on_host, twin
from kerneljudge_sandbox.referee.reference import ProblemFault, Reference, blaming_the_problem
from kerneljudge_sandbox.referee.torch_flags import fp32_precision
from kerneljudge_sandbox.runtime.arguments import unpack
from kerneljudge_sandbox.runtime.calls import prepare_call
from kerneljudge_sandbox.runtime.timers import Timer, WallTimer

_HOST_CALLS = 10
_HOST_US = 1_000_000
_RECOMPILES = 1 << 16


class Baselines:
    """For one case. One that a request only wants reported is left out if it cannot run."""

    def __init__(self, reference: Reference, terms: LoadProblem, timer: Timer) -> None:
        self._reference = reference
        self._timer = timer
        self._needed = [terms.baseline or next(iter(reference.baselines), "eager"), *reference.baselines]
        self.names = list(dict.fromkeys([*self._needed, *terms.other_baselines]))
        """The one that is scored against comes first."""
        self._twins: dict[str, Any] = {}

    def time(self, hand: ExpectedCall, eager_us: float) -> dict[str, float]:
        times_us = {}
        for name in list(self.names):
            try:
                with blaming_the_problem(f"its baseline {name}"):
                    times_us[name] = self._time_one(name, hand, eager_us)
            except ProblemFault:
                if name in self._needed:
                    raise
                self.names.remove(name)
        return times_us

    def time_on_host(self, hand: ExpectedCall) -> list[float]:
        """After one call to warm up, unless that alone has used the time up."""
        times_us: list[float] = []
        with contextlib.suppress(ProblemFault), blaming_the_problem("its baseline cpu"):
            callee = host_twin(self._reference.callee, hand.state)
            while len(times_us) <= _HOST_CALLS and sum(times_us) < _HOST_US:
                tensors = [on_host(tensor) for tensor in copies(hand.inputs, hand.call)]
                times_us.append(WallTimer().time(prepare_call(callee, hand.call, tensors))[1])
        return times_us[1:] or times_us

    def _time_one(self, name: str, hand: ExpectedCall, eager_us: float) -> float:
        if make := self._reference.baselines.get(name):
            return self._timer.time(make(*unpack(hand.call.arguments, copies(hand.inputs, hand.call))))[1]
        if name == "eager":
            return eager_us
        with fp32_precision("tf32") if name == "tf32" else contextlib.nullcontext():
            if name not in self._twins:
                self._twins[name] = self._warm_twin(name, hand)
            ready = prepare_call(self._twins[name], hand.call, copies(hand.inputs, hand.call))
            return self._timer.time(ready)[1]

    def _warm_twin(self, name: str, hand: ExpectedCall) -> Any:
        """A copy, since the reference itself must see the same calls as the submission."""
        callee: Any = twin(self._reference.callee, hand.state, in_float64=False)
        if name == "compile":
            # Past these limits, as in a sweep, it would go back to eager PyTorch without a word.
            config: Any = importlib.import_module("torch._dynamo").config
            config.recompile_limit = config.accumulated_recompile_limit = _RECOMPILES
            callee = torch.compile(callee, dynamic=False)
        prepare_call(callee, hand.call, copies(hand.inputs, hand.call))()
        return callee
