"""The adapter for torch: every use of one of its private names, and every patch of it.

`torch.utils.cpp_extension` is imported inside the functions that need it, because importing it can start
CUDA. The fork server has already imported it safely.
"""

import contextlib
import importlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeGuard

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


def never_compile(function: _Function) -> None:
    """Keep `torch.compile` from tracing a callback, or what it calls, when it runs inside compiled code."""
    frames = torch._C._dynamo.eval_frame
    skipped = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
    frames.set_code_exec_strategy(function.__code__, skipped)


class OperatorInterceptor(TorchDispatchMode):
    """A context manager whose `__torch_dispatch__` is called for each operator that runs inside it.

    `torch.compile` goes on working there, and the code that it generates is not intercepted.
    """

    supports_higher_order_operators = True

    def __init_subclass__(cls) -> None:
        never_compile(cls.__torch_dispatch__)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # torch's way of doing the above imports `torch._dynamo`, which takes seconds.

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def run_operator(self, operator: Any, args: Any, kwargs: Any) -> Any:
        """Run an intercepted operator. The operators inside one that torch lacks are intercepted too."""
        if isinstance(operator, torch._ops.OpOverload) and operator.namespace != "aten":
            tensors = [value for value in flatten((args, kwargs)) if isinstance(value, torch.Tensor)]
            if tensors and all(map(_is_ordinary, tensors)):
                keys = torch._C.DispatchKey
                backend = keys.CUDA if any(tensor.is_cuda for tensor in tensors) else keys.CPU
                with self:
                    return operator.redispatch(torch._C.DispatchKeySet(backend), *args, **kwargs)
        return operator(*args, **kwargs)


def operator_name(operator: Any) -> str | None:
    """The name of an intercepted operator, such as `topk`, or None if it is not one of torch's own."""
    is_torchs = isinstance(operator, torch._ops.OpOverload) and operator.namespace == "aten"
    return operator.overloadpacket.__name__ if is_torchs else None


def named_arguments(operator: Any, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """All the arguments of an intercepted operator by their names, with the defaults of those left out."""
    defaults = {argument.name: argument.default_value for argument in operator._schema.arguments}
    return defaults | dict(zip(defaults, args, strict=False)) | kwargs


def returns_new_tensors(operator: Any) -> bool:
    """Whether it is one of torch's own operators, and returns neither a view nor one of its arguments."""
    return bool(operator_name(operator)) and not operator.is_view and not operator._schema.is_mutable


def owns_its_memory(value: object) -> TypeGuard[torch.Tensor]:
    """Whether it is an ordinary tensor with elements, whose storage no other tensor uses."""
    if not isinstance(value, torch.Tensor) or not _is_ordinary(value) or not value.numel():
        return False
    storage = value.untyped_storage()
    return storage.resizable() and torch._C._storage_Use_Count(storage._cdata) == 2  # With `storage` itself.


def is_capturing() -> bool:
    """Whether the current stream's work is being captured in a CUDA graph."""
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


def manages_graph_memory() -> bool:
    """Whether `torch.compile` may be using CUDA graphs, for which it must know where every tensor lies."""
    return "torch._inductor.cudagraph_trees" in sys.modules


def _is_ordinary(tensor: torch.Tensor) -> bool:
    is_special = tensor.is_nested or tensor.is_quantized or tensor.is_meta or tensor._is_zerotensor()
    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.layout == torch.strided
        and not is_special
    )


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


def without_compile(callee: object) -> object:
    """The module that `torch.compile` has wrapped, if it has. Its parameters have their own names."""
    return getattr(callee, "_orig_mod", callee)


def run_backward(
    outputs: list[torch.Tensor], upstream: list[torch.Tensor], targets: list[torch.Tensor]
) -> list[torch.Tensor | None]:
    """The gradients of the targets, as from `torch.autograd.grad` with `allow_unused`.

    That function first checks the shapes with sympy, which takes longer than a small backward pass.
    """
    run: Any = torch.autograd.graph._engine_run_backward
    return list(
        run(tuple(outputs), tuple(upstream), False, False, tuple(targets), True, accumulate_grad=False)
    )
