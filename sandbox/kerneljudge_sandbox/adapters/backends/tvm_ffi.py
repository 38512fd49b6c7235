"""TVM-FFI, which builds C++ and CUDA without torch's headers, and loads the library."""

import functools
import os
from typing import Any

from kerneljudge_sandbox.adapters.backends.interface import Backend, CompileListener, wrap_compiler

EXPORT_MACRO = "TVM_FFI_DLL_EXPORT_TYPED_FUNC"


def _hook_builds(module: Any, listener: CompileListener) -> None:
    wrap_compiler(module, "build_ninja", listener)


def _hook_loading(module: Any, listener: CompileListener) -> None:
    """TVM-FFI opens a library from C++, where Python's audit events do not see it."""
    load = module.load_module

    @functools.wraps(load)
    def recording(path: Any, *args: Any, **kwargs: Any) -> object:
        listener.add_library(os.fspath(path))
        return load(path, *args, **kwargs)

    module.load_module = recording


BACKEND = Backend(
    name="tvm_ffi",
    title="TVM-FFI",
    package="apache-tvm-ffi",
    extra="tvm-ffi",
    needs_nvcc=True,
    imports=("tvm_ffi", "tvm_ffi_extension"),
    pattern=rf"\b{EXPORT_MACRO}\s*\(",
    environment={"TVM_FFI_CUDA_ARCH_LIST": "{architecture}"},
    hooks={"tvm_ffi.cpp.extension": _hook_builds, "tvm_ffi.module": _hook_loading},
    loaders=("tvm_ffi",),
    example="tvm_ffi_right",
)
