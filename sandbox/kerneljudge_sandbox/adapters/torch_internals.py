"""The adapter for torch: every use of one of its private names, and every patch of it.

`torch.utils.cpp_extension` is imported inside the functions that need it, because importing it can start
CUDA. The fork server has already imported it safely.
"""

import contextlib
import importlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from kerneljudge_sandbox.adapters.patching import environment_variable, replaced

_Function = Callable[..., Any]


def hook_extension_builds(import_library: _Function, wrap_ninja: Callable[[_Function], _Function]) -> None:
    """Permanently replace how torch loads a library that it has built, and wrap how it runs ninja."""
    extensions = _cpp_extension()
    extensions._import_module_from_library = import_library
    extensions._run_ninja_build = wrap_ninja(extensions._run_ninja_build)


def ninja_runner() -> _Function:
    """The function with which torch currently runs ninja."""
    run: _Function = _cpp_extension()._run_ninja_build
    return run


@contextlib.contextmanager
def building_without_loading(run_ninja: _Function) -> Iterator[None]:
    """Make torch call `run_ninja` in place of its own runner, and skip loading the library."""
    with (
        replaced(_cpp_extension(), "_import_module_from_library", lambda *_args, **_kwargs: None),
        replaced(_cpp_extension(), "_run_ninja_build", run_ninja),
    ):
        yield


@contextlib.contextmanager
def building_without_a_gpu(cuda_home: Path | None) -> Iterator[None]:
    """Give torch the toolkit's folder and an architecture, which it would otherwise ask a GPU for."""
    with (
        environment_variable("TORCH_CUDA_ARCH_LIST", "8.0"),
        replaced(_cpp_extension(), "CUDA_HOME", str(cuda_home)),
    ):
        yield


def _cpp_extension() -> Any:
    return importlib.import_module("torch.utils.cpp_extension")


def spin_gpu(cycles: int) -> None:
    """Queue a kernel that keeps the current stream busy for that many clock cycles."""
    torch.cuda._sleep(cycles)


def use_expandable_segments() -> None:
    """Have torch take GPU memory from now on through `cuMemCreate`, in blocks that can be shared."""
    torch._C._accelerator_setAllocatorSettings("expandable_segments:True")


def demangle(symbol: str) -> str:
    return torch._C._demangle(symbol)


def operator_names() -> set[str]:
    """Every registered operator, as `namespace::name` without its overload."""
    return {name.partition(".")[0] for name in torch._C._dispatch_get_all_op_names()}


def wrap_operator(namespace: str, name: str, wrap: Callable[[_Function], _Function]) -> None:
    """Wrap the function behind an operator in `torch.ops`, and behind each of its overloads."""
    packet = getattr(getattr(torch.ops, namespace), name)
    for operator in (packet, *(getattr(packet, overload) for overload in packet.overloads())):
        operator._op = wrap(operator._op)


def flatten(values: object) -> list[Any]:
    """The items of nested lists, tuples and dictionaries."""
    return tree_leaves(values)


class OperatorInterceptor(TorchDispatchMode):
    """A context manager whose `__torch_dispatch__` is called for each operator that runs inside it."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise the first operator imports `torch._dynamo`, which takes seconds.


def write_count(tensor: torch.Tensor) -> int:
    """A counter that rises whenever an operator changes the tensor in place."""
    return tensor._version


def buffers_of(module: torch.nn.Module) -> dict[str, Any]:
    """The module's own mutable table of buffers, without those of its submodules."""
    return module._buffers


def convert_tensors(module: torch.nn.Module, convert: Callable[[Any], Any]) -> torch.nn.Module:
    """Apply `convert` to every parameter and buffer, in place, and return the module."""
    converted: torch.nn.Module = module._apply(convert)
    return converted


def set_deterministic_algorithms(enabled: bool, *, warn_only: bool) -> None:
    """Like `torch.use_deterministic_algorithms`, which would spend seconds importing the compiler."""
    torch._C._set_deterministic_algorithms(enabled, warn_only=warn_only)


def set_recompile_limit(limit: int) -> None:
    """Set how often `torch.compile` may compile a function again before it silently runs it eagerly."""
    config: Any = importlib.import_module("torch._dynamo").config
    config.recompile_limit = config.accumulated_recompile_limit = limit
