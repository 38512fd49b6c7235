"""CuTe DSL, which traces a Python function and compiles it inside the process."""

import functools
from collections.abc import Callable
from typing import Any

from kerneljudge_sandbox.adapters.backends.interface import Backend, CompileListener, wrap_compiler


def _hook_dsl(module: Any, listener: CompileListener) -> None:
    make_decorator = module.BaseDSL.kernel_launcher

    def recording(trace: Callable[..., Any], function: Callable[..., object]) -> Callable[..., Any]:
        @functools.wraps(trace)
        def trace_and_record(*args: Any, **kwargs: Any) -> object:
            launch, name = trace(*args, **kwargs)
            listener.add_kernel(name, is_own=listener.is_own_function(function))
            return launch, name

        return trace_and_record

    @functools.wraps(make_decorator)
    def kernel_launcher(dsl: Any, *args: Any, **kwargs: Any) -> object:
        made = make_decorator(dsl, *args, **kwargs)
        return recording(made, *args) if args else lambda function: recording(made(function), function)

    module.BaseDSL.kernel_launcher = kernel_launcher
    module.BaseDSL.generate_original_ir = _chaining_causes(module.BaseDSL.generate_original_ir)
    wrap_compiler(module.BaseDSL, "compile_and_cache", listener)


def _chaining_causes(trace: Callable[..., Any]) -> Callable[..., Any]:
    """The DSL keeps the exception that has the kernel's line in an attribute, where no traceback shows it."""

    @functools.wraps(trace)
    def chaining(*args: Any, **kwargs: Any) -> object:
        try:
            return trace(*args, **kwargs)
        except Exception as error:
            if isinstance(cause := getattr(error, "cause", None), Exception):
                raise error from cause
            raise

    return chaining


def _hook_compile(module: Any, listener: CompileListener) -> None:
    """Count the tracing in `cute.compile` too. Without that, a function is traced in every call."""
    wrap_compiler(module.CompileCallable, "__call__", listener)


BACKEND = Backend(
    name="cute_dsl",
    title="CuTe DSL",
    package="nvidia-cutlass-dsl",
    extra="cute-dsl",
    imports=("cutlass",),
    hooks={"cutlass.base_dsl.dsl": _hook_dsl, "cutlass.base_dsl.compiler": _hook_compile},
    front_end=("cutlass.base_dsl.ast_preprocessor", "cutlass.base_dsl.dsl.generate_original_ir"),
    example="cute_dsl_right",
)
