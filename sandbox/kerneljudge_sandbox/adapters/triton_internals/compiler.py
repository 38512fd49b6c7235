"""Hooks into Triton's compiler and its kernel launches."""

import functools
from collections.abc import Callable
from typing import Any

import triton
import triton.compiler
from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITFunction, KernelInterface

_Wrapper = Callable[[Callable[..., Any]], Callable[..., Any]]


def wrap_compile(wrap: _Wrapper) -> None:
    """Wrap the function that compiles a kernel. Its first argument is the kernel's source object."""
    triton.compile = triton.compiler.compile = wrap(triton.compiler.compile)


def wrap_launches(wrap: _Wrapper) -> None:
    """Wrap the launcher that each `kernel[grid]` returns."""
    with_grid = KernelInterface.__getitem__
    KernelInterface.__getitem__ = lambda kernel, grid: wrap(with_grid(kernel, grid))


def wrap_benchmarks(wrap: _Wrapper) -> None:
    """Wrap the function with which the autotuner times one configuration."""
    Autotuner._bench = wrap(Autotuner._bench)


def after_each_jit_function(record: Callable[[Any], None]) -> None:
    """Call `record` with each object that `triton.jit` makes from now on."""
    construct = JITFunction.__init__

    @functools.wraps(construct)
    def recording(kernel: Any, *args: Any, **kwargs: Any) -> None:
        construct(kernel, *args, **kwargs)
        record(kernel)

    JITFunction.__init__ = recording


def jit_function_of(source: object) -> Any:
    """The `triton.jit` object behind a source object, or None for a file of Triton's intermediate code."""
    return getattr(source, "fn", None)


def rename(kernel: Any, name: str) -> None:
    """Give that name to what is compiled from the `triton.jit` object from now on."""
    kernel.hash = kernel.cache_key + name  # Otherwise Triton's cache would answer with the old name.
    kernel._fn_name, kernel._repr = name, None
    kernel.__name__ = name  # `torch.compile` asks the driver for this one.


def python_function(kernel: Any) -> Any:
    """The function that `triton.jit` decorated."""
    return kernel.fn


def source_text(kernel: Any) -> str:
    """The text of the function that `triton.jit` decorated."""
    text: str = kernel.src
    return text
