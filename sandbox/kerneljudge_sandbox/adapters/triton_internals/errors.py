"""Triton's error types, and telling which errors only occur because the worker has no GPU."""

import traceback
from pathlib import PurePath

import triton.language as tl
from triton.compiler.errors import CompilationError
from triton.runtime.errors import InterpreterError, OutOfResources
from triton.runtime.interpreter import InterpreterBuilder

__all__ = ["CompilationError", "InterpreterError", "OutOfResources", "needs_a_gpu"]

_GPU_ONLY_FILES = (
    "torch/cuda/*.py",
    "triton/runtime/driver.py",
    "triton/testing.py",
    "triton/experimental/gluon/*.py",
)
_INTERPRETER_FILES = (
    "triton/runtime/interpreter.py",
    "kerneljudge_sandbox/adapters/triton_internals/*.py",
    "libdevice.py",
)
_KERNEL_CHECKS = ("check_axis", "check_tensor", "_set_attr")


def needs_a_gpu(error: BaseException, root_cause: BaseException) -> bool:
    """Whether a GPU would not have given the error, going by its type and by where it was raised."""
    frames = traceback.extract_tb(root_cause.__traceback__)
    if any(_is_in(frame, _GPU_ONLY_FILES) for frame in frames):
        return True
    return (
        isinstance(error, InterpreterError) and bool(frames) and _is_missing_feature(root_cause, frames[-1])
    )


def _is_missing_feature(error: BaseException, origin: traceback.FrameSummary) -> bool:
    """Whether the error comes from something that the interpreter lacks.

    The compiler uses `triton.language` too, so what that raises is the kernel's fault.
    """
    if isinstance(error, AttributeError):
        # A loop's index, a float argument and a constant are plain numbers here, and objects when compiled.
        is_compiled_only = hasattr(tl.tensor, error.name or "") or error.name in ("dtype", "type", "value")
        is_number = isinstance(error.obj, int | float)
        return isinstance(error.obj, InterpreterBuilder) or (is_number and is_compiled_only)
    if _is_in(origin, ("triton/language/core.py",)) and origin.name == "wrapper":
        return isinstance(error, ValueError)  # A built-in function that was imported by its own name.
    is_a_check = isinstance(error, AssertionError) or origin.name in _KERNEL_CHECKS
    return _is_in(origin, _INTERPRETER_FILES) and not is_a_check


def _is_in(frame: traceback.FrameSummary, patterns: tuple[str, ...]) -> bool:
    return any(map(PurePath(frame.filename).match, patterns))


def failed_line(error: BaseException) -> tuple[str, int] | None:
    """For a compile error, the text of the function that has the fault, and the number of the line in it."""
    found = None
    while isinstance(error, CompilationError):
        found = (error.src, error.node.lineno) if error.src and hasattr(error.node, "lineno") else found
        error = error.__cause__ or Exception()
    return found
