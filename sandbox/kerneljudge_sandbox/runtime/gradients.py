"""The backward pass of a call, which the referee and the candidate both leave to autograd."""

from collections.abc import Mapping
from typing import Any

import torch

from kerneljudge_sandbox.adapters import torch_internals
from kerneljudge_sandbox.ipc.call_spec import CallSpec


def trainable_parameters(callee: object) -> dict[str, torch.Tensor]:
    """A module's parameters that require a gradient, by name. Empty for anything but a module."""
    callee = torch_internals.without_compile(callee)
    named = callee.named_parameters() if isinstance(callee, torch.nn.Module) else ()
    return {name: parameter for name, parameter in named if parameter.requires_grad}


def gradients_of(
    outputs: list[Any], callee: object, call: CallSpec, tensors: list[Any], renamed: Mapping[str, str]
) -> list[torch.Tensor]:
    """Run the backward pass of the call that gave these outputs, and return its gradients.

    `renamed` has the callee's own name for each of the reference's parameters, where the two differ. As in
    autograd, a gradient that the pass does not give is zero.
    """
    assert call.backward is not None
    own, slots = trainable_parameters(callee), call.outputs[-call.gradients :]
    targets = [tensors[index] for index in call.requires_grad]
    targets += [own.get(renamed.get(name, name)) for name in call.backward.parameters]
    if slots:  # A baseline's call has none.
        device = tensors[-1].device
        targets = [
            torch.empty(slot.shape, dtype=getattr(torch, slot.dtype), device=device, requires_grad=True)
            if target is None
            else target
            for target, slot in zip(targets, slots, strict=True)
        ]
    with torch.autograd.set_multithreading_enabled(False):  # Waking autograd's thread would be timed.
        found = torch.autograd.grad(
            [outputs[index] for index in call.backward.outputs],
            [target for target in targets if target is not None],
            tensors[call.passes[-1].inputs],
            materialize_grads=True,
        )
    return [_in_shape(one, slot.shape) for one, slot in zip(found, slots, strict=True)] if slots else [*found]


def _in_shape(gradient: torch.Tensor, shape: list[int]) -> torch.Tensor:
    """The gradient in the reference's shape. A submission may keep a bias as (C,), say, and not (C, 1, 1)."""
    return gradient.reshape(shape) if gradient.numel() == torch.Size(shape).numel() else gradient
