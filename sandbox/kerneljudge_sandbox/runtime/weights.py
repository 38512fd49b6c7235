"""Comparing a submission's weights with the reference's, and copying those into it by name."""

import zlib

import torch
from torch.nn.parameter import is_lazy

from kerneljudge_sandbox.ipc.candidate_messages import WeightMatch

_SAMPLE = 64
_PARAMETER, _BUFFER = "parameter ", "buffer "


def weights_of(model: object) -> dict[str, torch.Tensor]:
    """A module's dense, initialised parameters and buffers, by name. Empty for anything but a module."""
    if not isinstance(model, torch.nn.Module):
        return {}
    named: dict[str, torch.Tensor] = {_PARAMETER + name: tensor for name, tensor in model.named_parameters()}
    named |= {_BUFFER + name: tensor for name, tensor in model.named_buffers()}
    return {name: t.detach() for name, t in named.items() if not is_lazy(t) and t.layout == torch.strided}


def weight_bytes_of(model: object) -> int:
    """The size of all the module's weights together."""
    return sum(tensor.nbytes for tensor in weights_of(model).values())


def checksums_of(model: object) -> dict[str, int]:
    """A checksum of a sample of each of the module's weights, by its name and shape."""
    return {
        f"{name} {tuple(tensor.shape)}": zlib.crc32(
            repr(tensor.reshape(-1)[:: tensor.numel() // _SAMPLE | 1].tolist()).encode()
        )
        for name, tensor in weights_of(model).items()
        if not tensor.is_meta and not tensor.is_quantized
    }


def match_weights(own: dict[str, int], reference: dict[str, int]) -> WeightMatch:
    """How a module's weights compare with the reference's, given the checksums of both."""
    own_parameters, parameters = _parameters(own), _parameters(reference)
    agree_by_name = all(own.get(name, checksum) == checksum for name, checksum in reference.items())
    if own_parameters.keys() == parameters.keys():
        return "same" if agree_by_name else "can_be_copied"
    return "same" if agree_by_name and set(parameters.values()) <= set(own.values()) else "differ"


def renamed_parameters(own: dict[str, int], reference: dict[str, int]) -> dict[str, str]:
    """A module's name for each of the reference's parameters that it has under another name."""
    mine, theirs = (
        {
            key.removeprefix(_PARAMETER).rpartition(" (")[0]: checksum
            for key, checksum in _parameters(w).items()
        }
        for w in (own, reference)
    )
    unmatched = {name: checksum for name, checksum in mine.items() if theirs.get(name) != checksum}
    renamed = {}
    for name, checksum in theirs.items():
        match = next((other for other in unmatched if unmatched[other] == checksum), None)
        if match is not None and mine.get(name) != checksum:
            renamed[name] = match
            del unmatched[match]
    return renamed


def _parameters(checksums: dict[str, int]) -> dict[str, int]:
    return {name: checksum for name, checksum in checksums.items() if name.startswith(_PARAMETER)}


def copy_weights(model: object, weights: dict[str, torch.Tensor]) -> None:
    """Copy each of the weights over the model's own of that name and shape."""
    for name, tensor in weights_of(model).items():
        if name in weights and weights[name].shape == tensor.shape:
            tensor.copy_(weights[name])
