"""What a call must have done by the time its clock stops. The referee and the candidate use the same code."""

from collections.abc import Callable
from typing import Any, TypeGuard

import torch

from kerneljudge.models.results import Device
from kerneljudge_sandbox.ipc.candidate_messages import Call, Fault, TensorSlot
from kerneljudge_sandbox.runtime.arguments import dtype_name, leaves, unpack
from kerneljudge_sandbox.runtime.timers import seed_generators


class Refused(Exception):
    """The harness has found the submission at fault."""

    def __init__(self, fault: Fault, message: str) -> None:
        super().__init__(message)
        self.fault = fault


def construct(entry: Any, arguments: list[Any]) -> Any:
    """Some training sets give a constructor's arguments as an empty list and a dictionary of keywords."""
    match arguments:
        case [[], dict(keywords)]:
            return entry(**keywords)
    return entry(*arguments)


def prepare_call(callee: Any, call: Call, tensors: list[Any]) -> Callable[[], list[object]]:
    """All that is done inside the clock. The generators are seeded now."""
    arguments, written = unpack(call.arguments, tensors), [tensors[index] for index in call.written]
    seed_generators(call.seed)
    slots = call.outputs if call.any_precision else []
    return lambda: _converted(_finish([callee(*arguments), written]), slots)


def _finish(returned: object) -> list[object]:
    """The call's outputs. A view with gaps, repeats or a pending negation has work left, so it is copied."""
    return [_dense(output) if _is_plain(output) else output for output in leaves(returned)]


def _converted(outputs: list[object], slots: list[TensorSlot]) -> list[object]:
    """Inside the clock, since the outside one cannot tell this work from the call's own."""
    return list(map(_as_in_slot, outputs, slots)) if len(outputs) == len(slots) else outputs


def dimension_order(tensor: torch.Tensor) -> list[int]:
    return sorted(range(tensor.dim()), key=tensor.stride, reverse=True)


def checked_outputs(outputs: list[object], slots: list[TensorSlot], device: Device) -> list[torch.Tensor]:
    if len(outputs) != len(slots):
        raise Refused("wrong_answer", f"Returned {len(outputs)} outputs; expected {len(slots)}.")
    return [
        _checked(output, slot, device, f"Output {number}" if len(slots) > 1 else "The output")
        for number, (output, slot) in enumerate(zip(outputs, slots, strict=True))
    ]


def _as_in_slot(output: object, slot: TensorSlot) -> object:
    dtype = getattr(torch, slot.dtype)
    return output.to(dtype) if _is_plain(output) and torch.can_cast(output.dtype, dtype) else output


def _checked(output: object, slot: TensorSlot, device: Device, name: str) -> torch.Tensor:
    if not isinstance(output, torch.Tensor):
        raise Refused("wrong_answer", f"{name} is a {type(output).__name__}, not a tensor.")
    if not _is_plain(output):
        # Such an object could put off its work until it is read, after the clock has stopped.
        raise Refused("rule_violation", f"{name} is not a plain, dense torch.Tensor.")
    for what, found, expected in (
        ("shape", tuple(output.shape), tuple(slot.shape)),
        ("dtype", dtype_name(output.dtype), slot.dtype),
        ("device", output.device.type, device),
    ):
        if found != expected:
            raise Refused("wrong_answer", f"{name} has {what} {found}; expected {expected}.")
    return output


def _is_plain(output: object) -> TypeGuard[torch.Tensor]:
    return (
        isinstance(output, torch.Tensor)
        and type(output) in (torch.Tensor, torch.nn.Parameter)
        and output.layout == torch.strided
        and not output.is_nested
    )


def _dense(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.is_neg() or tensor.is_conj():
        tensor = tensor.resolve_neg().resolve_conj()
    if tensor.is_contiguous() or tensor.permute(dimension_order(tensor)).is_contiguous():
        return tensor
    return tensor.contiguous()
