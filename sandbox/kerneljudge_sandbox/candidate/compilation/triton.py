"""Hooks for Triton. Triton compiles inside the candidate, or on a CPU worker is interpreted there."""

import functools
from collections.abc import Callable
from typing import Any

from kerneljudge.models.results import Device
from kerneljudge_sandbox.adapters.triton_internals import compiler, errors, interpreter
from kerneljudge_sandbox.candidate.compilation.ownership import KernelOwnership
from kerneljudge_sandbox.candidate.compilation.reporter import BuildReporter


class TritonHooks:
    """Hooks that report Triton's compile time and failed launches, and record whose its kernels are."""

    def __init__(self, reporter: BuildReporter, ownership: KernelOwnership, device: Device) -> None:
        self._reporter = reporter
        self._ownership = ownership
        self._device = device
        self._compile_errors: list[BaseException] = []

    def install(self) -> None:
        compiler.wrap_compile(self._reporting_compiles)
        compiler.wrap_launches(self._reporter.reporting_errors)
        if self._device == "cpu":
            interpreter.adapt_interpreter(self._ownership.origins.is_own_file)
        else:
            compiler.after_each_jit_function(self._ownership.add_triton_function)

    def raised(self, error: BaseException) -> bool:
        """Whether the compiler raised the error. On a CPU the interpreter counts as the compiler."""
        is_known_type = isinstance(error, errors.InterpreterError | errors.OutOfResources)
        return is_known_type or error in self._compile_errors

    def _reporting_compiles(self, compile_kernel: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(compile_kernel)
        def reporting(src: object, *args: Any, **kwargs: Any) -> object:
            is_own = self._ownership.is_own_triton_source(src)
            with self._reporter.compiling():
                try:
                    kernel = compile_kernel(src, *args, **kwargs)
                    suffix = self._ownership.suffix_for(kernel.name, is_own=is_own)
                    if suffix and (function := compiler.jit_function_of(src)) is not None:
                        compiler.rename(function, kernel.name + suffix)
                        kernel = compile_kernel(src, *args, **kwargs)
                except Exception as error:
                    self._compile_errors.append(error)  # Not wrapped: the autotuner catches some by type.
                    raise
            self._ownership.add_kernel(kernel.name, is_own=is_own)
            return kernel

        return reporting
