"""Arguments as JSON, so that nothing is pickled between processes."""

from typing import Any

import numpy
import torch
from pydantic import JsonValue


def pack(value: object, tensors: list[torch.Tensor]) -> JsonValue:
    """Tensors are appended to `tensors` and replaced by their index there."""
    match value:
        case numpy.generic():
            return pack(value.item(), tensors)
        case None | bool() | int() | str():
            return value
        case float():
            return {"float": repr(value)}  # JSON has no infinity.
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
    raise TypeError(f"an argument of type {type(value).__name__} cannot be passed to a submission")


def unpack(packed: Any, tensors: list[torch.Tensor]) -> Any:
    match packed:
        case list():
            return [unpack(item, tensors) for item in packed]
        case {"float": text}:
            return float(text)
        case {"tuple": items}:
            return tuple(unpack(items, tensors))
        case {"dict": pairs}:
            return dict(unpack(pairs, tensors))
        case {"dtype": name}:
            return getattr(torch, name)
        case {"tensor": index}:
            return tensors[index]
    return packed


def leaves(output: object) -> list[object]:
    """What a call returned, with tuples, lists and dictionaries opened."""
    if isinstance(output, dict):
        output = [output[key] for key in sorted(output)]
    if isinstance(output, tuple | list):
        return [leaf for item in output for leaf in leaves(item)]
    return [output]


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
