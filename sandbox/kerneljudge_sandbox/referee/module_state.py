"""What a reference module keeps from call to call, saved so that a call can be undone or repeated."""

import copy
from collections.abc import Callable, Mapping

import torch

State = list[tuple[dict[str, object], dict[str, object]]]
"""The attributes and the buffers of each submodule."""

_BUILT_IN = frozenset(vars(torch.nn.Module()))
_CONSTANT_FROM_BYTES = 64 << 20  # Tables and masks, which would cost too much to copy for every call.


def save_state(model: object) -> State:
    return [(_copied(_attributes(module)), _copied(module._buffers)) for module in _modules(model)]


def restore_state(model: object, state: State) -> None:
    for module, (attributes, buffers) in zip(_modules(model), state, strict=False):
        for name in _attributes(module):
            del vars(module)[name]
        vars(module).update(_copied(attributes))
        module._buffers.update(_copied(buffers))  # type: ignore[arg-type]


def twin(model: object, state: State, *, in_float64: bool) -> object:
    """A copy of the reference as it was, which can run without disturbing it."""
    if not isinstance(model, torch.nn.Module):
        return model
    if in_float64:
        return _converted(_copy_of(model, state, []).double(), upcast)
    return _copy_of(model, state, list(model.parameters()))


def host_twin(model: object, state: State) -> object:
    if not isinstance(model, torch.nn.Module):
        return model
    return _converted(_copy_of(model, state, [])._apply(on_host), on_host)


def on_host(value: object) -> object:
    """Few CPUs compute in half types, and a baseline that emulated them would flatter any kernel."""
    if not isinstance(value, torch.Tensor):
        return value
    return value.cpu().float() if value.is_floating_point() and value.element_size() == 2 else value.cpu()


def upcast(value: object) -> object:
    if not isinstance(value, torch.Tensor) or not (value.is_floating_point() or value.is_complex()):
        return value
    return value.to(torch.complex128 if value.is_complex() else torch.float64)


def _copy_of(model: torch.nn.Module, state: State, shared: list[object]) -> torch.nn.Module:
    # Only leaves can be copied deeply, and weight norms keep tensors that are not.
    kept = [value for module in model.modules() for value in _attributes(module).values()]
    shared = [*shared, *(value for value in kept if isinstance(value, torch.Tensor))]
    other = copy.deepcopy(model, {id(tensor): tensor for tensor in shared})
    restore_state(other, state)
    return other


def _converted(model: torch.nn.Module, convert: Callable[[object], object]) -> torch.nn.Module:
    """Tensors in plain attributes, which a module's own conversions miss."""
    for module in model.modules():
        vars(module).update({name: convert(value) for name, value in _attributes(module).items()})
    return model


def _modules(model: object) -> list[torch.nn.Module]:
    return list(model.modules()) if isinstance(model, torch.nn.Module) else []


def _attributes(module: torch.nn.Module) -> dict[str, object]:
    """Data only. Whatever refers to a module's own parts stays with the module that it belongs to."""
    return {name: value for name, value in vars(module).items() if name not in _BUILT_IN and _is_data(value)}


def _is_data(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_data, value))
    plain = value is None or isinstance(value, bool | int | float | torch.Tensor)
    return plain and not isinstance(value, torch.nn.Parameter)


def _copied(values: Mapping[str, object]) -> dict[str, object]:
    return {name: _copy(value) for name, value in values.items()}


def _copy(value: object) -> object:
    if type(value) is torch.Tensor and value.numel() * value.element_size() < _CONSTANT_FROM_BYTES:
        return value.clone()
    return [_copy(item) for item in value] if type(value) is list else value
