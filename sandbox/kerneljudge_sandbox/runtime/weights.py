"""Copying the reference's weights by name, for a submission that creates its own in another order."""

import torch
from torch.nn.parameter import is_lazy

_PARAMETER, _BUFFER = "parameter ", "buffer "


def weights_of(model: object) -> dict[str, torch.Tensor]:
    """A module's dense, initialised parameters and buffers, by name. Empty for anything but a module."""
    if not isinstance(model, torch.nn.Module):
        return {}
    named: dict[str, torch.Tensor] = {_PARAMETER + name: tensor for name, tensor in model.named_parameters()}
    named |= {_BUFFER + name: tensor for name, tensor in model.named_buffers()}
    return {name: t.detach() for name, t in named.items() if not is_lazy(t) and t.layout == torch.strided}


def copy_weights(model: object, weights: dict[str, torch.Tensor]) -> bool:
    """Copy the weights into the model, and return True.

    Copies nothing, and returns False, unless all parameters agree in name and shape.
    """
    own = weights_of(model)
    if _parameter_shapes(own) != _parameter_shapes(weights):
        return False
    for name, tensor in own.items():
        if name in weights and weights[name].shape == tensor.shape:
            tensor.copy_(weights[name])
    return True


def _parameter_shapes(weights: dict[str, torch.Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in weights.items() if name.startswith(_PARAMETER)}
