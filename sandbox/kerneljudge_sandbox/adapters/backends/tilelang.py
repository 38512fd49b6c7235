"""TileLang, which translates a Python function to CUDA and compiles that."""

import functools
import re
from typing import Any

from kerneljudge_sandbox.adapters.backends.interface import Backend, CompileListener

_KERNEL_NAME = re.compile(r"__global__ void (?:__\w+__\([^()]*\) )*(\w+)\(")


def _hook_kernels(module: Any, listener: CompileListener) -> None:
    construct = module.JITKernel.__init__

    @functools.wraps(construct)
    def compiling(kernel: Any, func: Any = None, *args: Any, **kwargs: Any) -> None:
        if kwargs.get("from_database"):  # This process has compiled it before.
            return construct(kernel, func, *args, **kwargs)  # type: ignore[no-any-return]
        written = getattr(func, "orig_func", None)
        is_own = listener.is_own_function(written) if written else listener.is_own_caller()
        symbol = func.attrs["global_symbol"]
        if suffix := listener.suffix_for(f"{symbol}_kernel", is_own=is_own):
            func = func.with_attr("global_symbol", f"{symbol}{suffix}")
        with listener.compiling():
            construct(kernel, func, *args, **kwargs)
        for name in _KERNEL_NAME.findall(kernel.get_kernel_source()):
            listener.add_kernel(name, is_own=is_own)
        return None

    module.JITKernel.__init__ = compiling


def _hook_decorator(module: Any, _listener: CompileListener) -> None:
    """Have each program of `tilelang.jit` name its Python function, as those of `T.prim_func` do."""
    translate = module.JITImpl.get_tir

    @functools.wraps(translate)
    def naming(decorated: Any, *args: Any, **kwargs: Any) -> object:
        program = translate(decorated, *args, **kwargs)
        if not hasattr(program, "orig_func"):
            program.orig_func = decorated.func.orig_func
        return program

    module.JITImpl.get_tir = naming


BACKEND = Backend(
    name="tilelang",
    title="TileLang",
    package="tilelang",
    extra="tilelang",
    needs_nvcc=True,
    imports=("tilelang",),
    # Its tuner would start a compiler for each of the host's cores.
    environment={"TILELANG_AUTO_TUNING_MAX_CPU_COUNT": "2"},
    hooks={"tilelang.jit.kernel": _hook_kernels, "tilelang.jit": _hook_decorator},
    loaders=("tilelang",),
    front_end=("tilelang.language",),
    example="tilelang_right",
)
