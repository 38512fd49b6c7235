"""NVRTC, through torch, `cuda.bindings` or `cuda.core`.

These hooks only recognise the compiling. Whose kernel it is shows when the driver is asked for it by name.
"""

import functools
from typing import Any

from kerneljudge_sandbox.adapters.backends.interface import Backend, CompileListener, wrap_compiler

JITERATOR_MODULE = "torch.cuda.jiterator"
"""The module of torch's that has its C++ compile and load a caller's code."""


def _hook_torch(module: Any, listener: CompileListener) -> None:
    wrap_compiler(module, "_nvrtc_compile", listener, lambda kernel_source, *_, **__: kernel_source)


def _hook_bindings(nvrtc: Any, listener: CompileListener) -> None:
    """The bindings return their errors instead of raising them."""
    create, compile_program = nvrtc.nvrtcCreateProgram, nvrtc.nvrtcCompileProgram
    sources: dict[int, str] = {}

    @functools.wraps(create)
    def creating(src: bytes, *args: Any, **kwargs: Any) -> object:
        status, program = create(src, *args, **kwargs)
        sources[int(program or 0)] = src.decode(errors="replace")
        return status, program

    @functools.wraps(compile_program)
    def compiling(prog: Any, *args: Any, **kwargs: Any) -> object:
        with listener.compiling():
            returned = compile_program(prog, *args, **kwargs)
        if returned[0] == nvrtc.nvrtcResult.NVRTC_ERROR_COMPILATION:
            log = b" " * nvrtc.nvrtcGetProgramLogSize(prog)[1]
            nvrtc.nvrtcGetProgramLog(prog, log)
            listener.record_failure(log.rstrip(b"\0").decode(errors="replace"), sources.get(int(prog)))
        return returned

    nvrtc.nvrtcCreateProgram, nvrtc.nvrtcCompileProgram = creating, compiling


def _hook_core(core: Any, listener: CompileListener) -> None:
    """Replace `Program` with a subclass, since a class of an extension module cannot be patched."""

    class Program(core.Program):  # type: ignore[misc]
        def __init__(self, code: Any, *args: Any, **kwargs: Any) -> None:
            super().__init__(code, *args, **kwargs)
            self._text = code if isinstance(code, str) else None

        def compile(self, *args: Any, **kwargs: Any) -> object:
            with listener.compiling(self._text):
                return super().compile(*args, **kwargs)

    core.Program = Program


BACKEND = Backend(
    name="nvrtc",
    title="NVRTC",
    package="cuda-bindings",
    imports=("cuda.bindings.nvrtc",),
    pattern=r"\b(?:cuda\.|import )_compile_kernel\b",
    hooks={"torch.cuda._utils": _hook_torch, "cuda.bindings.nvrtc": _hook_bindings},
    loaders=("cuda.bindings", "cuda.core", "torch.cuda"),
    example="nvrtc_right",
)
CUDA_CORE = Backend(
    name="cuda_core",
    title="cuda.core",
    package="cuda-core",
    extra="cuda-core",
    imports=("cuda.core",),
    hooks={"cuda.core": _hook_core},
    example="cuda_core_right",
)
