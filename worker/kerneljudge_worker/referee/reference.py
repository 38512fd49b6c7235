"""A problem's own code. Whatever it raises is the problem's fault, and is raised again as such."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import torch
from pydantic import JsonValue

from kerneljudge.results import Device, Parameters
from kerneljudge_problems import Problem
from kerneljudge_sandbox.feedback import describe_exception, is_out_of_resources
from kerneljudge_sandbox.importing import import_source
from kerneljudge_sandbox.protocol import Construct
from kerneljudge_sandbox.timers import Timer, seed_generators
from kerneljudge_sandbox.values import leaves, pack

_FILENAME = "reference.py"


class ProblemFault(Exception):
    pass


@contextlib.contextmanager
def _blaming_the_problem(phase: str) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if is_out_of_resources(error):
            raise
        raise ProblemFault(
            f"The problem failed in {phase}:\n{describe_exception(error, _FILENAME)}"
        ) from error


class Reference:
    def __init__(self, source: str, problem: Problem, device: Device, timer: Timer) -> None:
        self._problem = problem
        self._device = device
        self._timer = timer
        with _blaming_the_problem("its import"):
            self._names = vars(import_source(source, _FILENAME))
            self._baselines = {make.__name__: make for make in self._names.get("BASELINES", [])}
        for name in (problem.entry, "get_inputs"):
            if not callable(self._names.get(name)):
                raise ProblemFault(f"The problem does not define {name}.")
        self._callee: Any = self._names[problem.entry]
        self._parameters: Parameters = {}

    def begin_case(self, parameters: Parameters, seed: int) -> Construct | None:
        """Returns the order that constructs a submission's module in the same way."""
        self._parameters = parameters
        if not self._problem.is_module:
            return None
        with _blaming_the_problem("its constructor"):
            seed_generators(seed)
            arguments = list(self._of_the_case("get_init_inputs") or [])
            tensors: list[torch.Tensor] = []
            packed = pack(arguments, tensors)
            if tensors:
                raise TypeError("get_init_inputs cannot return tensors")
            seed_generators(seed)
            self._callee = self._names[self._problem.entry](*arguments).to(self._device)
        return Construct(arguments=packed, seed=seed)

    def figure(self, name: str) -> float | None:
        """The case's `flops` or `bytes_moved`, if the problem gives it."""
        with _blaming_the_problem(name):
            value = self._of_the_case(name)
            if value is not None and not 0 <= float(value) < 1e30:
                raise ValueError(f"{name} returned {value}")
            return None if value is None else float(value)

    def draw(self, seed: int) -> tuple[JsonValue, list[torch.Tensor]]:
        """Packed arguments and their tensors, drawn on the device where the problem's code allows it."""
        with _blaming_the_problem("get_inputs"):
            try:
                seed_generators(seed)
                with torch.device(self._device):
                    arguments = self._of_the_case("get_inputs")
            except (RuntimeError, TypeError):
                seed_generators(seed)
                arguments = self._of_the_case("get_inputs")
            if not isinstance(arguments, list | tuple):
                raise TypeError(f"get_inputs must return a list, not a {type(arguments).__name__}")
            tensors: list[torch.Tensor] = []
            packed = pack(list(arguments), tensors)
            return packed, [tensor.detach().to(self._device) for tensor in tensors]

    def run(self, arguments: list[object], seed: int) -> tuple[list[torch.Tensor], float]:
        """The outputs, and the call's time in µs."""
        with _blaming_the_problem("its reference"):
            seed_generators(seed)
            returned, time_us = self._timer.time(lambda: self._callee(*arguments))
            outputs = leaves(returned)
            tensors = [output.to(self._device) for output in outputs if isinstance(output, torch.Tensor)]
            if not tensors or len(tensors) != len(outputs):
                raise TypeError("the reference must return a tensor, or a tuple of them")
            return tensors, time_us

    def time_baselines(self, fresh_arguments: Callable[[], list[object]]) -> dict[str, float]:
        """Empty unless the problem names baselines other than its reference."""
        times_us = {}
        for name, make in self._baselines.items():
            with _blaming_the_problem(f"its baseline {name}"):
                times_us[name] = self._timer.time(make(*fresh_arguments()))[1]
        return times_us

    def _of_the_case(self, name: str) -> Any:
        """Call one of the problem's functions with those of the case's parameters that it takes."""
        if (function := self._names.get(name)) is None:
            return None
        taken = inspect.signature(function).parameters
        takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in taken.values())
        return function(
            **{key: value for key, value in self._parameters.items() if takes_all or key in taken}
        )
