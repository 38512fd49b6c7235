"""Helion, which translates a Python function to Triton."""

import functools
from typing import Any

from kerneljudge_sandbox.adapters.backends.interface import Backend, CompileListener


def _hook_kernels(module: Any, listener: CompileListener) -> None:
    """Helion loads its Triton through `torch.compile`'s cache, so it would otherwise count as torch's."""
    compile_config = module.BoundKernel.compile_config

    @functools.wraps(compile_config)
    def generating(bound: Any, *args: Any, **kwargs: Any) -> object:
        with listener.compiling(), listener.generating_for(bound.kernel.fn):
            return compile_config(bound, *args, **kwargs)

    module.BoundKernel.compile_config = generating


BACKEND = Backend(
    name="helion",
    title="Helion",
    package="helion",
    extra="helion",
    imports=("helion",),
    environment={
        "HELION_AUTOTUNE_EFFORT": "none",  # A kernel without a configuration would be tuned for minutes.
        # The tuner's child processes do not work in the sandbox, so it compiles and times in the candidate.
        "HELION_AUTOTUNE_BENCHMARK_SUBPROCESS": "0",
        "HELION_AUTOTUNE_PRECOMPILE": "0",
    },
    hooks={"helion.runtime.kernel": _hook_kernels},
    front_end=("helion._compiler",),
    example="helion_right",
)
