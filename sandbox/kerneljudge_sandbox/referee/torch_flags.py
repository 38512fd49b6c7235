"""Context managers that set one of torch's global flags temporarily."""

import contextlib
from collections.abc import Iterator
from typing import Any, Literal

import torch

from kerneljudge_sandbox.adapters import torch_internals


@contextlib.contextmanager
def fp32_precision(precision: Literal["ieee", "tf32"]) -> Iterator[None]:
    backends = torch.backends
    switches: list[Any] = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]  # type: ignore[attr-defined]
    before = [switch.fp32_precision for switch in switches]
    try:
        for switch in switches:
            switch.fp32_precision = precision
        yield
    finally:
        for switch, earlier in zip(switches, before, strict=True):
            switch.fp32_precision = earlier


@contextlib.contextmanager
def default_dtype(dtype: torch.dtype) -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


@contextlib.contextmanager
def filling_empty_tensors() -> Iterator[None]:
    """Make `torch.empty` fill its memory.

    Otherwise an input made with it could show what that memory last held: another call's expected output.
    """
    was_on = torch.are_deterministic_algorithms_enabled()
    warned = torch.is_deterministic_algorithms_warn_only_enabled()
    torch_internals.set_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch_internals.set_deterministic_algorithms(was_on, warn_only=warned)
