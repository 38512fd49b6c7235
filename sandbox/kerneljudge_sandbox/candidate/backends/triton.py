"""The Triton back end. Triton compiles inside the candidate, or on a CPU worker is interpreted there."""

import functools
from collections.abc import Callable
from typing import Any

from kerneljudge.models.results import Device
from kerneljudge_sandbox.adapters.triton_internals import compiler, errors, interpreter
from kerneljudge_sandbox.candidate.backends.ownership import is_own_module
from kerneljudge_sandbox.candidate.backends.reporter import BuildReporter
from kerneljudge_sandbox.candidate.profiling.profiler import BuildListener


class TritonHooks:
    """Hooks that report Triton's compile time and failed launches, and name its kernels to the profiler."""

    def __init__(self, reporter: BuildReporter, profiler: BuildListener, device: Device) -> None:
        self._reporter = reporter
        self._profiler = profiler
        self._device = device
        self._compile_errors: list[BaseException] = []

    def install(self) -> None:
        compiler.wrap_compile(self._reporting_compiles)
        compiler.wrap_launches(self._reporter.reporting_errors)
        if self._device == "cpu":
            interpreter.adapt_interpreter(is_own_module)

    def raised(self, error: BaseException) -> bool:
        """Whether the compiler raised the error. On a CPU the interpreter counts as the compiler."""
        is_known_type = isinstance(error, errors.InterpreterError | errors.OutOfResources)
        return is_known_type or error in self._compile_errors

    def _reporting_compiles(self, compile_kernel: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(compile_kernel)
        def reporting(src: object, *args: Any, **kwargs: Any) -> object:
            with self._reporter.compiling():
                try:
                    kernel = compile_kernel(src, *args, **kwargs)
                except Exception as error:
                    self._compile_errors.append(error)  # Not wrapped: the autotuner catches some by type.
                    raise
            self._profiler.add_triton_kernel(src, kernel.name)
            return kernel

        return reporting
