"""Telling what a CPU cannot do from an error that a GPU would have given too, by type and place of origin."""

import traceback
from pathlib import PurePath

import triton.language as tl
from triton.runtime.errors import InterpreterError
from triton.runtime.interpreter import InterpreterBuilder

from kerneljudge_sandbox.runtime.tracebacks import causes_of

_OF_A_GPU = (
    "torch/cuda/*.py",
    "triton/runtime/driver.py",
    "triton/testing.py",
    "triton/experimental/gluon/*.py",
)
_OF_THE_INTERPRETER = (
    "triton/runtime/interpreter.py",
    "kerneljudge_sandbox/candidate/backends/triton_cpu/*.py",
    "libdevice.py",
)
_ITS_CHECKS_OF_THE_KERNEL = ("check_axis", "check_tensor", "_set_attr")


def needs_a_gpu(error: BaseException) -> bool:
    first = causes_of(error)[-1]
    frames = traceback.extract_tb(first.__traceback__)
    if any(_is_in(frame, _OF_A_GPU) for frame in frames):
        return True
    return isinstance(error, InterpreterError) and bool(frames) and _is_a_gap(first, frames[-1])


def _is_a_gap(error: BaseException, origin: traceback.FrameSummary) -> bool:
    """The compiler uses `triton.language` too, so what that raises is the kernel's fault."""
    if isinstance(error, AttributeError):
        # A loop's index, a float argument and a constant are plain numbers here, and objects when compiled.
        is_compiled_only = hasattr(tl.tensor, error.name or "") or error.name in ("dtype", "type", "value")
        is_number = isinstance(error.obj, int | float)
        return isinstance(error.obj, InterpreterBuilder) or (is_number and is_compiled_only)
    if _is_in(origin, ("triton/language/core.py",)) and origin.name == "wrapper":
        return isinstance(error, ValueError)  # A built-in function that was imported by its own name.
    is_a_check = isinstance(error, AssertionError) or origin.name in _ITS_CHECKS_OF_THE_KERNEL
    return _is_in(origin, _OF_THE_INTERPRETER) and not is_a_check


def _is_in(frame: traceback.FrameSummary, patterns: tuple[str, ...]) -> bool:
    return any(map(PurePath(frame.filename).match, patterns))
