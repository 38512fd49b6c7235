"""A problem's own code. Whatever it raises is the problem's fault, and is raised again as such."""

import contextlib
import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from pydantic import JsonValue

from kerneljudge.models.results import Device, Parameters
from kerneljudge_problems.parser import CHECKER, public_code
from kerneljudge_sandbox.ipc.candidate_messages import Call
from kerneljudge_sandbox.ipc.referee_messages import LoadProblem
from kerneljudge_sandbox.referee.module_state import State, twin, upcast
from kerneljudge_sandbox.referee.torch_flags import default_dtype, filling_empty_tensors, fp32_precision
from kerneljudge_sandbox.runtime.arguments import pack, unpack
from kerneljudge_sandbox.runtime.calls import construct, prepare_call
from kerneljudge_sandbox.runtime.extraction.code import extract_code
from kerneljudge_sandbox.runtime.importing import import_modules, import_source
from kerneljudge_sandbox.runtime.timers import Timer, seed_generators
from kerneljudge_sandbox.runtime.tracebacks import (
    MAX_TEXT_CHARS,
    describe_exception,
    is_out_of_resources,
    printable,
)
from kerneljudge_sandbox.runtime.weights import weights_of

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
_FILENAME = "reference.py"
_FILENAME_BESIDE_MODULES = f"problem_{_FILENAME}"  # One of them may be named `reference`.


class ProblemFault(Exception):
    pass


@contextlib.contextmanager
def blaming_the_problem(phase: str) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if is_out_of_resources(error):
            raise
        raise ProblemFault(
            f"The problem failed in {phase}:\n{describe_exception(error, _FILENAME)}"
        ) from error


@dataclass(frozen=True)
class Draw:
    arguments: JsonValue
    tensors: list[torch.Tensor]
    written: list[int]
    """The numbers of the tensors that are outputs."""
    unvaried: list[int]
    writable: list[int]


@dataclass(frozen=True)
class Exact:
    outputs: list[torch.Tensor]
    is_random: bool


class Reference:
    def __init__(self, terms: LoadProblem, device: Device, timer: Timer) -> None:
        self._problem = problem = terms.problem
        self.dtype = DTYPES[terms.precision] if terms.precision else None
        """What floating inputs and weights are cast to, if anything."""
        self.is_cast = False
        """Whether that has changed the type of one."""
        self._device = device
        self._timer = timer
        with blaming_the_problem("its import"):
            source = extract_code(terms.source, [problem.entry])
            import_modules(problem.modules)
            filename = _FILENAME_BESIDE_MODULES if problem.modules else _FILENAME
            self._names = vars(import_source(source, filename))
            self.baselines = {make.__name__: make for make in self._names.get("BASELINES", [])}
            self.public_code = public_code(source)
        for name in (problem.entry, "get_inputs"):
            if not callable(self._names.get(name)):
                raise ProblemFault(f"The problem does not define {name}.")
        self.callee: Any = self._names[problem.entry]
        self.has_checker = callable(self._names.get(CHECKER))
        self._parameters: Parameters = {}

    def begin_case(self, parameters: Parameters, seed: int) -> tuple[JsonValue, list[torch.Tensor]] | None:
        """Returns the constructor's packed arguments and their tensors, if there is a constructor."""
        self._parameters = parameters
        if not self._problem.is_module:
            return None
        with blaming_the_problem("its constructor"):
            self.callee = None  # Frees the last case's weights.
            seed_generators(seed)
            arguments = list(self._of_the_case("get_init_inputs") or [])
            tensors: list[torch.Tensor] = []
            packed = pack(arguments, tensors)
            if tensors:
                tensors = [self._cast(tensor) for tensor in tensors]
                arguments = unpack(packed, [tensor.clone() for tensor in tensors])
            seed_generators(seed)
            model = construct(self._names[self._problem.entry], arguments)
            self.is_cast |= any(map(self._is_to_be_cast, weights_of(model).values()))
            self.callee = model.to(self._device, self.dtype) if self.dtype else model.to(self._device)
        return packed, tensors

    def figure(self, name: str) -> float | None:
        """The case's `flops` or `bytes_moved`, if the problem gives it."""
        with blaming_the_problem(name):
            value = self._of_the_case(name)
            if value is not None and not 0 <= float(value) < 1e30:
                raise ValueError(f"{name} returned {value}")
            return None if value is None else float(value)

    def draw(self, seed: int) -> Draw:
        """Drawn on the device where the problem's code allows it."""
        with blaming_the_problem("get_inputs"), filling_empty_tensors():
            try:
                seed_generators(seed)
                with torch.device(self._device):
                    arguments = self._of_the_case("get_inputs")
            except (RuntimeError, TypeError):
                seed_generators(seed)
                arguments = self._of_the_case("get_inputs")
            if not isinstance(arguments, list | tuple):
                raise TypeError(f"get_inputs must return a list, not a {type(arguments).__name__}")
            return self._packed(list(arguments))

    def run(
        self, call: Call, tensors: list[torch.Tensor], *, timed: bool
    ) -> tuple[list[torch.Tensor], float]:
        """The outputs, and the call's time in µs if it is timed."""
        with blaming_the_problem("its reference"):
            ready = prepare_call(self.callee, call, tensors)
            outputs, time_us = self._timer.time(ready) if timed else (ready(), 0.0)
            self._timer.synchronise()
            return self._tensors(outputs), time_us

    def run_exactly(self, call: Call, tensors: list[Any], state: State, *, in_float64: bool) -> Exact | None:
        """An earlier call again, without TF32. None if the reference cannot run like that."""
        try:
            callee = twin(self.callee, state, in_float64=in_float64)
            ready = prepare_call(callee, call, list(map(upcast, tensors)) if in_float64 else tensors)
            before = _generator_states()
            with (
                fp32_precision("ieee"),
                default_dtype(torch.float64 if in_float64 else torch.get_default_dtype()),
            ):
                outputs = self._tensors(ready())
            self._timer.synchronise()
        except Exception:  # noqa: BLE001 - the problem's code may raise anything
            return None
        return Exact(outputs, is_random=in_float64 and _generator_states() != before)

    def complaint(self, arguments: list[object], outputs: list[torch.Tensor]) -> str | None:
        """By the problem's own checker, which may well raise at wrong outputs."""
        try:
            found = self._names[CHECKER](arguments, outputs)
        except Exception as error:
            if is_out_of_resources(error):
                raise
            found = describe_exception(error, _FILENAME)
        return printable(str(found))[:MAX_TEXT_CHARS] if found else None

    def _packed(self, arguments: list[object]) -> Draw:
        tensors: list[torch.Tensor] = []
        packed, numbers = [], []
        for argument in arguments:
            before = len(tensors)
            packed.append(pack(argument, tensors))
            numbers.append(range(before, len(tensors)))
        if any(tensor.layout != torch.strided for tensor in tensors):
            raise TypeError("get_inputs must return dense tensors")
        problem = self._problem
        named = problem.output_arguments + problem.unvaried_arguments + problem.writable_arguments
        if max(named, default=-1) >= len(arguments):
            raise IndexError("PROBLEM names the position of an argument that get_inputs does not return")
        return Draw(
            arguments=packed,
            tensors=[self._cast(tensor).resolve_conj().resolve_neg() for tensor in tensors],
            written=[number for position in problem.output_arguments for number in numbers[position]],
            unvaried=[number for position in problem.unvaried_arguments for number in numbers[position]],
            writable=[number for position in problem.writable_arguments for number in numbers[position]],
        )

    def _is_to_be_cast(self, tensor: torch.Tensor) -> bool:
        return self.dtype is not None and tensor.is_floating_point() and tensor.dtype != self.dtype

    def _cast(self, tensor: torch.Tensor) -> torch.Tensor:
        """On the device, and in the request's precision. Integers and booleans keep their types."""
        is_cast = self._is_to_be_cast(tensor)
        self.is_cast |= is_cast
        return tensor.detach().to(self._device, self.dtype if is_cast else None)

    def _tensors(self, outputs: list[object]) -> list[torch.Tensor]:
        tensors = [output.to(self._device) for output in outputs if isinstance(output, torch.Tensor)]
        if not tensors or len(tensors) != len(outputs) or any(t.layout != torch.strided for t in tensors):
            raise TypeError("the reference must return a dense tensor, or a tuple of them")
        return tensors

    def _of_the_case(self, name: str) -> Any:
        """Call one of the problem's functions with those of the case's parameters that it takes."""
        if (function := self._names.get(name)) is None:
            return None
        taken = inspect.signature(function).parameters
        takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in taken.values())
        return function(
            **{key: value for key, value in self._parameters.items() if takes_all or key in taken}
        )


def _generator_states() -> object:
    on_gpu = [generator.get_offset() for generator in torch.cuda.default_generators]
    return torch.get_rng_state().numpy().tobytes(), on_gpu
