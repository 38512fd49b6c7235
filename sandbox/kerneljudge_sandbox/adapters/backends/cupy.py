"""CuPy, whose classes take a kernel's text. Its own operators are compiled alike, but are not own."""

import functools
import importlib.metadata
from typing import Any

from kerneljudge_sandbox.adapters.backends.interface import Backend, CompileListener, wrap_compiler


def _hook_classes(cupy: Any, listener: CompileListener) -> None:
    """Replace each class with a subclass, since those of an extension module cannot be patched."""

    def recording(base: Any) -> type:
        def construct(kernel: Any, *args: Any, **kwargs: Any) -> None:
            base.__init__(kernel, *args, **kwargs)
            listener.add_kernel(kernel.name, is_own=listener.is_own_caller())

        return type(base.__name__, (base,), {"__init__": construct})

    for name in ("RawKernel", "ElementwiseKernel", "ReductionKernel"):
        setattr(cupy, name, recording(getattr(cupy, name)))

    class RawModule(cupy.RawModule):  # type: ignore[misc]
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs)
            self._is_own = listener.is_own_caller()

        def get_function(self, name: str) -> object:
            kernel = super().get_function(name)
            listener.add_kernel(kernel.name, is_own=self._is_own)
            return kernel

    cupy.RawModule = RawModule


def _hook_compiler(module: Any, listener: CompileListener) -> None:
    wrap_compiler(module, "_compile_module_with_cache", listener, lambda source, *_, **__: source)


def _hook_python_kernels(module: Any, listener: CompileListener) -> None:
    """Record the kernels of `cupyx.jit.rawkernel`."""
    transpile = module.transpile

    @functools.wraps(transpile)
    def recording(function: Any, *args: Any, **kwargs: Any) -> object:
        with listener.compiling():
            result = transpile(function, *args, **kwargs)
        listener.add_kernel(result.func_name, is_own=listener.is_own_function(function))
        return result

    module.transpile = recording


class _Cupy(Backend):
    def version(self) -> str | None:
        """CuPy has a package for each major version of CUDA."""
        packages = (f"cupy{suffix}" for suffix in ("-cuda13x", "-cuda12x", ""))
        found = (one for name in packages for one in importlib.metadata.distributions(name=name))
        return next((one.version for one in found), None)


BACKEND = _Cupy(
    name="cupy",
    title="CuPy",
    package="cupy",
    extra="cupy",
    imports=("cupy", "cupyx"),
    hooks={
        "cupy": _hook_classes,
        "cupy.cuda.compiler": _hook_compiler,
        "cupyx.jit._compile": _hook_python_kernels,
    },
    example="cupy_right",
)
