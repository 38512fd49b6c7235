"""Calling a submission or a reference, and checking the form of its outputs.

The referee and the candidate use the same code, so both do the same work before the clock stops.
"""

import inspect
import random
from collections.abc import Callable
from typing import Any, TypeGuard

import numpy
import torch

from kerneljudge.models.results import Device, Parameters
from kerneljudge_sandbox.ipc.candidate_messages import CallSpec, Fault, TensorSlot
from kerneljudge_sandbox.runtime.arguments import dtype_name, leaves, unpack

CALIBRATION_CALLEE = torch.neg_
"""What a calibration call runs on one number. Without a kernel, the GPU would not switch contexts."""


class SubmissionFault(Exception):
    """A fault that the candidate's harness has found in the submission, with the verdict for it."""

    def __init__(self, fault: Fault, message: str) -> None:
        super().__init__(message)
        self.fault = fault


def construct(entry: Any, arguments: list[Any]) -> Any:
    """Construct a module.

    Some training sets give its arguments as an empty list and a dictionary of keywords.
    """
    match arguments:
        case [[], dict(keywords)]:
            return entry(**keywords)
    return entry(*arguments)


def call_with_parameters(function: Callable[..., Any], parameters: Parameters) -> Any:
    """Call one of the problem's functions with those of a case's parameters that it takes."""
    taken = inspect.signature(function).parameters
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in taken.values())
    return function(**{key: value for key, value in parameters.items() if takes_all or key in taken})


def seed_generators(seed: int) -> None:
    """Seed the random generators of torch, Python and NumPy.

    It avoids `torch.manual_seed`, which spends a millisecond on devices that are absent.
    """
    torch.default_generator.manual_seed(seed)
    for generator in torch.cuda.default_generators:
        generator.manual_seed(seed)
    random.seed(seed)
    numpy.random.seed(seed % 2**32)


def prepare_call(callee: Any, call: CallSpec, tensors: list[Any]) -> Callable[[], list[object]]:
    """Seed the random generators, and return a function that does all of the call's timed work."""
    arguments, written = unpack(call.arguments, tensors), [tensors[index] for index in call.written]
    seed_generators(call.seed)
    slots = call.outputs if call.any_precision else []
    return lambda: _converted(_finish([callee(*arguments), written]), slots)


def _finish(returned: object) -> list[object]:
    """The call's outputs, dense.

    A view with gaps, repeats or a pending negation has work left, so it is copied.
    """
    return [_dense(output) if _is_plain(output) else output for output in leaves(returned)]


def _converted(outputs: list[object], slots: list[TensorSlot]) -> list[object]:
    """The outputs in their slots' types.

    This is timed, because the clock cannot tell it from the call's own work.
    """
    return list(map(_as_in_slot, outputs, slots)) if len(outputs) == len(slots) else outputs


def dimension_order(tensor: torch.Tensor) -> list[int]:
    """The tensor's dimensions, from the outermost in memory to the innermost."""
    return sorted(range(tensor.dim()), key=tensor.stride, reverse=True)


def checked_outputs(outputs: list[object], slots: list[TensorSlot], device: Device) -> list[torch.Tensor]:
    """The outputs, if they are plain tensors that match their slots. Otherwise raises `SubmissionFault`."""
    if len(outputs) != len(slots):
        raise SubmissionFault("wrong_answer", f"Returned {len(outputs)} outputs; expected {len(slots)}.")
    return [
        _checked(output, slot, device, f"Output {number}" if len(slots) > 1 else "The output")
        for number, (output, slot) in enumerate(zip(outputs, slots, strict=True))
    ]


def _as_in_slot(output: object, slot: TensorSlot) -> object:
    dtype = getattr(torch, slot.dtype)
    return output.to(dtype) if _is_plain(output) and torch.can_cast(output.dtype, dtype) else output


def _checked(output: object, slot: TensorSlot, device: Device, name: str) -> torch.Tensor:
    if not isinstance(output, torch.Tensor):
        raise SubmissionFault("wrong_answer", f"{name} is a {type(output).__name__}, not a tensor.")
    if not _is_plain(output):
        # Such an object could put off its work until it is read, after the clock has stopped.
        raise SubmissionFault("rule_violation", f"{name} is not a plain, dense torch.Tensor.")
    for what, found, expected in (
        ("shape", tuple(output.shape), tuple(slot.shape)),
        ("dtype", dtype_name(output.dtype), slot.dtype),
        ("device", output.device.type, device),
    ):
        if found != expected:
            raise SubmissionFault("wrong_answer", f"{name} has {what} {found}; expected {expected}.")
    return output


def _is_plain(output: object) -> TypeGuard[torch.Tensor]:
    return (
        isinstance(output, torch.Tensor)
        and type(output) in (torch.Tensor, torch.nn.Parameter)
        and output.layout == torch.strided
        and not output.is_nested
    )


def _dense(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor itself if its elements fill its memory in some order, and otherwise a contiguous copy."""
    if tensor.is_neg() or tensor.is_conj():
        tensor = tensor.resolve_neg().resolve_conj()
    if tensor.is_contiguous() or tensor.permute(dimension_order(tensor)).is_contiguous():
        return tensor
    return tensor.contiguous()
