"""Making Triton's interpreter accept what the compiler accepts, and sooner."""

import dataclasses
import sys
from typing import Any

from triton.runtime import interpreter
from triton.runtime.autotuner import Autotuner

from kerneljudge_sandbox.candidate.backends.ownership import is_own_module
from kerneljudge_sandbox.candidate.backends.triton_cpu.libdevice import emulate_libdevice
from kerneljudge_sandbox.candidate.backends.triton_cpu.narrow_floats import emulate_narrow_floats

_PATCHED = "_kerneljudge_patched"


def adapt_interpreter() -> None:
    # There is no GPU to benchmark on, so every configuration ties and the first wins.
    Autotuner._bench = lambda *_args, **_kwargs: [0.0, 0.0, 0.0]

    _patch_conversions()
    _take_lists_as_grids()
    emulate_narrow_floats()
    emulate_libdevice()
    _drop_idle_work()


def _patch_conversions() -> None:
    patch_tensor = interpreter._patch_lang_tensor

    def patch_more(tensor: type, scope: Any) -> None:
        patch_tensor(tensor, scope)
        # Triton 3.6 calls `int` on arrays of one element, which newer NumPy refuses, in any `range(n)`.
        scope.set_attr(tensor, "__index__", lambda scalar: int(scalar.handle.data.item()))
        scope.set_attr(tensor, "__bool__", _truth_of)

    interpreter._patch_lang_tensor = patch_more


def _truth_of(tensor: Any) -> bool:
    """The interpreter takes any block for true, and so would give `a and b` or `min(a, b)` wrong values."""
    if tensor.handle.data.size == 1:
        return bool(tensor.handle.data)
    if is_own_module(sys._getframe(1).f_globals):
        raise NotImplementedError("the interpreter cannot apply Python's and, or, not, min or max to a block")
    return True


def _take_lists_as_grids() -> None:
    construct = interpreter.GridExecutor.__init__

    def with_a_tuple(executor: Any, *args: Any, **kwargs: Any) -> None:
        construct(executor, *args, **kwargs)
        grid = executor.grid
        executor.grid = lambda arguments: tuple(grid(arguments) if callable(grid) else grid)

    interpreter.GridExecutor.__init__ = with_a_tuple


def _drop_idle_work() -> None:
    # It works out whether each integer operation overflows, at several times its cost, and drops the answer.
    builder = interpreter.interpreter_builder
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)

    patch_builtins = interpreter._patch_builtin

    def patch_once(owner: object, builder: object, scope: Any) -> None:
        """Each call of `tl.sum` and the like would search the whole language for what is left to patch."""
        if _PATCHED not in vars(owner):
            patch_builtins(owner, builder, scope)
            scope.set_attr(owner, _PATCHED, True)  # The scope takes it away with the patches.

    interpreter._patch_builtin = patch_once
