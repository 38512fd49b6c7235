"""Copying a workload's safetensors inputs into its problem's file.

The problem then needs no other file, wherever it is stored or judged. So the paths are followed only here.
"""

import base64
import zlib
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import safetensors

from kerneljudge_problems.declaration import MAX_STORED_CHARS
from kerneljudge_problems.formats.sol.schema import InputSource, TensorSpec

HELPERS = {
    "_stored": """
@functools.cache
def _stored(workload, name, dtype, *shape):
    if f"{workload}/{name}" not in PROBLEM.stored_tensors:
        raise FileNotFoundError(f"The safetensors file for {name} was missing when the problem was imported.")
    data = bytearray(zlib.decompress(base64.b64decode(PROBLEM.stored_tensors[f"{workload}/{name}"])))
    return torch.frombuffer(data, dtype=dtype).view(shape) if data else torch.empty(shape, dtype=dtype)
"""
}
"""The function with which a problem's code reads a stored tensor."""

_MAX_FILE_BYTES = 4 * MAX_STORED_CHARS
_DTYPES = {
    "F64": "float64",
    "F32": "float32",
    "F16": "float16",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "I64": "int64",
    "I32": "int32",
    "I16": "int16",
    "I8": "int8",
    "BOOL": "bool",
}


def stored_text(source: InputSource, spec: TensorSpec, sizes: list[int], roots: Sequence[Path]) -> str | None:
    """Returns a tensor's bytes as text, or None if its file is missing. Raises ValueError if it is faulty."""
    if (file := _find(source.path, roots)) is None:
        return None
    if (tensor := _read(file).get(source.tensor_key)) is None:
        raise ValueError(f"{file} has no tensor {source.tensor_key!r}")
    if (found := (_DTYPES.get(tensor["dtype"], tensor["dtype"]), tensor["shape"])) != (spec.dtype, sizes):
        raise ValueError(
            f"{source.tensor_key!r} in {file} is {found[0]} {found[1]}, not {spec.dtype} {sizes}"
        )
    return base64.b64encode(zlib.compress(tensor["data"])).decode()


def _find(path: str, roots: Sequence[Path]) -> Path | None:
    """Looks in each root, without more and more of the path's leading folders, as SOL-ExecBench does."""
    parts = PurePosixPath(path).parts
    if path.startswith("/") or ".." in parts:
        raise ValueError(f"the path {path!r} leaves the data set")
    for root in roots:
        for file in (root.joinpath(*parts[start:]) for start in range(len(parts))):
            if file.is_file():
                if not file.resolve().is_relative_to(root.resolve()):
                    raise ValueError(f"{file} is a link that leaves the data set. Put a copy there")
                return file
    return None


def _read(file: Path) -> dict[str, dict[str, Any]]:
    if file.stat().st_size > _MAX_FILE_BYTES:
        raise ValueError(f"{file} is larger than {_MAX_FILE_BYTES >> 20} MiB")
    try:
        return dict(safetensors.deserialize(file.read_bytes()))  # type: ignore[no-untyped-call]
    except safetensors.SafetensorError:
        raise ValueError(f"{file} is not a safetensors file. If Git LFS holds it, run git lfs pull") from None
