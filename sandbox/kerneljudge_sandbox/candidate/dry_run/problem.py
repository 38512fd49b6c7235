"""The problem's part of a dry run: finding the submission's arguments, and running the reference.

It happens in a child process and a folder of its own, since a candidate has none of the state that a
problem's code leaves.
"""

import contextlib
import math
import os
from pathlib import Path
from typing import Any

import torch
from pydantic import JsonValue

from kerneljudge.models.base import Model
from kerneljudge_problems.parser import public_code
from kerneljudge_sandbox.adapters.fake_gpu.doubt import Doubt
from kerneljudge_sandbox.adapters.fake_gpu.tensors import GPU, FakeTensors
from kerneljudge_sandbox.adapters.triton_internals import compiler
from kerneljudge_sandbox.candidate.dry_run.watching import Watcher
from kerneljudge_sandbox.ipc.channel import Channel
from kerneljudge_sandbox.ipc.dry_run_messages import DryRun
from kerneljudge_sandbox.runtime.arguments import DTYPES, dtype_name, leaves, pack, unpack
from kerneljudge_sandbox.runtime.calls import call_with_parameters, construct
from kerneljudge_sandbox.runtime.extraction.code import extract_code
from kerneljudge_sandbox.runtime.importing import PROBLEM_MODULE, import_modules, import_source
from kerneljudge_sandbox.runtime.weights import weight_bytes_of
from kerneljudge_sandbox.supervisor.keeper import fork


class _Layout(Model):
    """All that there is to a fake tensor on the GPU."""

    dtype: str
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    offset: int
    """Its offset in its storage. Unless that is zero, the real argument may be misaligned."""
    requires_grad: bool = False


class Arguments(Model):
    """The packed arguments of a constructor or a call."""

    packed: JsonValue = []
    layouts: list[_Layout] = []

    @property
    def size_bytes(self) -> int:
        return sum(math.prod(each.shape) * getattr(torch, each.dtype).itemsize for each in self.layouts)

    def unpack(self) -> Any:
        """The arguments, with new tensors."""
        tensors = [
            torch.empty_strided(
                each.shape, each.stride, dtype=getattr(torch, each.dtype), device=GPU
            ).requires_grad_(each.requires_grad)
            for each in self.layouts
        ]
        return unpack(self.packed, tensors)


class ProblemFindings(Model):
    """What a dry run has learnt from the problem."""

    public_code: str
    default_dtype: str
    constructor: Arguments
    call: Arguments
    destinations: Arguments = Arguments()
    """With destination passing, the tensors for the outputs."""
    has_exact_arguments: bool
    """Whether the referee's arguments can differ from these only in their tensors' values."""
    weight_bytes: int | None = None
    call_bytes: int | None = None
    """The size of the inputs and outputs, or None if the reference failed."""
    allocated_bytes: int = 0
    layers: set[str] = set()


def examine_problem(run: DryRun, channel: Channel) -> ProblemFindings | None:
    """The findings, or None if not even the arguments could be found."""
    reading, writing = os.pipe()

    def report() -> None:
        channel.close()
        with open(writing, "w", encoding="utf-8") as pipe:
            pipe.write(_examine(run).model_dump_json())

    pid = fork(report)
    os.close(writing)
    with open(reading, "rb") as pipe:
        text = pipe.read()
    return None if os.waitpid(pid, 0)[1] else ProblemFindings.model_validate_json(text)


def _examine(run: DryRun) -> ProblemFindings:
    Path("reference").mkdir()
    os.chdir("reference")
    compiler.wrap_launches(lambda _launch: lambda *_args, **_kwargs: None)
    doubt, problem = Doubt(), run.problem
    dtype = DTYPES[run.precision] if run.precision else None
    source = extract_code(run.problem_code, [problem.entry])
    watcher, modules = Watcher(doubt), [*problem.modules, "kerneljudge_problems"]
    with FakeTensors(doubt) as tensors:
        with watcher.watching(modules, lambda _: False):
            import_modules(problem.modules)
            names = vars(import_source(source, f"{PROBLEM_MODULE}.py", PROBLEM_MODULE))
            given = []
            if problem.is_module and "get_init_inputs" in names:
                given = list(call_with_parameters(names["get_init_inputs"], run.parameters) or [])
            with torch.device(GPU):
                drawn = call_with_parameters(names["get_inputs"], run.parameters)
        is_exact = doubt.reason is None
        constructor, call = _described(given, dtype), _described(drawn, dtype)
        weight_bytes = call_bytes = None
        destinations = Arguments()
        # If the reference fails, the arguments are still of use for compiling the submission's kernels.
        with contextlib.suppress(BaseException), watcher.watching(modules, lambda _: False):
            callee = names[problem.entry]
            if problem.is_module:
                callee = construct(callee, constructor.unpack()).to(GPU, dtype)
            weight_bytes = weight_bytes_of(callee)
            call_bytes, returned = _call(callee, call.unpack(), problem.output_arguments)
            if run.destination_passing:
                destinations = _described([output.new_empty(output.shape) for output in returned], None)
    return ProblemFindings(
        public_code=public_code(source),
        default_dtype=dtype_name(torch.get_default_dtype()),
        constructor=constructor,
        call=call,
        destinations=destinations,
        has_exact_arguments=is_exact and not any(t.offset for t in constructor.layouts + call.layouts),
        weight_bytes=weight_bytes,
        call_bytes=call_bytes,
        allocated_bytes=tensors.allocated_bytes,
        layers=tensors.called_layers,
    )


def _call(reference: Any, arguments: list[Any], written: list[int]) -> tuple[int, list[Any]]:
    """Call the reference, and return the size of its inputs and outputs, and the tensors that it returns."""
    with torch.no_grad():
        returned = leaves(reference(*arguments))
    outputs = leaves([returned, [arguments[position] for position in written]])
    if not outputs or not all(isinstance(output, torch.Tensor) for output in outputs):
        raise TypeError("the reference must return tensors")
    tensors = (value for value in [*leaves(arguments), *outputs] if isinstance(value, torch.Tensor))
    return sum(tensor.nbytes for tensor in tensors), returned


def _described(arguments: object, dtype: torch.dtype | None) -> Arguments:
    """The arguments, with their floating tensors cast to `dtype` as the referee casts them."""
    if not isinstance(arguments, list | tuple):
        raise TypeError("the arguments must be a list")
    tensors: list[torch.Tensor] = []
    packed = pack(list(arguments), tensors)

    def layout(given: torch.Tensor) -> _Layout:
        tensor = given.to(GPU, dtype if given.is_floating_point() else None)
        return _Layout(
            dtype=dtype_name(tensor.dtype),
            shape=tensor.shape,
            stride=tensor.stride(),
            offset=int(tensor.storage_offset()),
            requires_grad=given.requires_grad,
        )

    return Arguments(packed=packed, layouts=list(map(layout, tensors)))
