"""The backward pass of a call, which the referee and the candidate both leave to autograd."""

import math
from collections.abc import Mapping
from typing import Any

import torch

from kerneljudge_sandbox.adapters import torch_internals
from kerneljudge_sandbox.ipc.call_spec import CallSpec, TensorSlot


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
    own, upstream = trainable_parameters(callee), tensors[call.passes[-1].inputs]
    targets = [tensors[index] for index in call.requires_grad]
    targets += [own.get(renamed.get(name, name)) for name in call.backward.parameters]
    present = [target for target in targets if target is not None]
    with torch.autograd.set_multithreading_enabled(False):  # Waking autograd's thread would be timed.
        differentiated = [outputs[index] for index in call.backward.outputs]
        found = iter(torch_internals.run_backward(differentiated, upstream, present) if present else [])
    gradients = [None if target is None else next(found) for target in targets]
    if not call.outputs:  # The reference's first run and the baselines have no slots.
        pairs = zip(gradients, targets, strict=True)
        return [
            torch.zeros_like(t) if gradient is None else gradient for gradient, t in pairs if t is not None
        ]
    slots = call.outputs[-call.gradients :]
    return [
        _fitted(gradient, slot, upstream[0].device) for gradient, slot in zip(gradients, slots, strict=True)
    ]


def _fitted(gradient: torch.Tensor | None, slot: TensorSlot, device: torch.device) -> torch.Tensor:
    """The gradient in the reference's shape. A submission may keep a bias as (C,), say, and not (C, 1, 1)."""
    if gradient is None:
        return torch.zeros(slot.shape, dtype=getattr(torch, slot.dtype), device=device)
    fits = list(gradient.shape) != slot.shape and gradient.numel() == math.prod(slot.shape)
    return gradient.reshape(slot.shape) if fits else gradient
