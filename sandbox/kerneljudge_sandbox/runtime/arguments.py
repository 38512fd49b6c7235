"""Conversion of a call's arguments to and from JSON, so that nothing is pickled between processes."""

import enum
import pkgutil
from typing import Any

import numpy
import torch
from pydantic import JsonValue

from kerneljudge_sandbox.runtime.config_objects import (
    ObjectParts,
    is_configuration,
    parts_of,
    path_of,
    rebuild,
)

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
"""The type for each of a request's precisions."""


def pack(value: object, tensors: list[torch.Tensor]) -> JsonValue:
    """The value as JSON. Each tensor is appended to `tensors`, and replaced by its index there."""
    match value:
        case numpy.generic():
            return pack(value.item(), tensors)
        case enum.Enum() if path_of(type(value)):
            return {"member": [path_of(type(value)), pack(value.value, tensors)]}
        case None | bool() | int() | str():
            return value
        case float():
            return {"float": repr(value)}  # JSON has no infinity.
        case complex():
            return {"complex": repr(value)}
        case slice():
            return {"slice": pack([value.start, value.stop, value.step], tensors)}
        case torch.device():
            return {"device": str(value)}
        case torch.Size():
            return {"size": list(value)}
        case numpy.ndarray():
            return {"array": pack([value.tolist(), value.dtype.str, value.shape], tensors)}
        case _ if is_configuration(value):
            return {"object": pack(list(parts_of(value)), tensors)}
        case list():
            return [pack(item, tensors) for item in value]
        case tuple():
            return {"tuple": pack(list(value), tensors)}
        case dict():
            return {"dict": pack(list(value.items()), tensors)}
        case torch.dtype():
            return {"dtype": dtype_name(value)}
        case torch.Tensor():
            tensors.append(value)
            return {"tensor": len(tensors) - 1}
        case _ if callable(value) and path_of(value):
            return {"definition": path_of(value)}
    raise TypeError(f"an argument of type {type(value).__name__} cannot be passed to a submission")


def unpack(packed: Any, tensors: list[torch.Tensor]) -> Any:
    """The value that `pack` was given, with its tensors taken from `tensors`."""
    match packed:
        case list():
            return [unpack(item, tensors) for item in packed]
        case {"float": text}:
            return float(text)
        case {"complex": text}:
            return complex(text)
        case {"slice": bounds}:
            return slice(*unpack(bounds, tensors))
        case {"device": name}:
            return torch.device(name)
        case {"size": sizes}:
            return torch.Size(sizes)
        case {"array": parts}:
            items, dtype, shape = unpack(parts, tensors)
            return numpy.array(items, dtype).reshape(shape)
        case {"tuple": items}:
            return tuple(unpack(items, tensors))
        case {"dict": pairs}:
            return dict(unpack(pairs, tensors))
        case {"member": [path, value]}:
            return pkgutil.resolve_name(path)(unpack(value, tensors))
        case {"object": parts}:
            return rebuild(ObjectParts(*unpack(parts, tensors)))
        case {"definition": path}:
            return pkgutil.resolve_name(path)
        case {"dtype": name}:
            return getattr(torch, name)
        case {"tensor": index}:
            return tensors[index]
    return packed


def leaves(output: object) -> list[object]:
    """The values that a call returned, flattened out of tuples, lists and dictionaries, without any None."""
    if isinstance(output, dict):
        output = [output[key] for key in sorted(output)]
    if isinstance(output, tuple | list):
        return [leaf for item in output for leaf in leaves(item)]
    return [] if output is None else [output]


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
