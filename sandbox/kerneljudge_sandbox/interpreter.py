"""Making Triton's interpreter, which stands in for the GPU, accept what the compiler accepts, and sooner."""

import dataclasses
from typing import Any

from triton.runtime import interpreter
from triton.runtime.autotuner import Autotuner

_PATCHED = "_kerneljudge_patched"


def adapt_interpreter() -> None:
    # There is no GPU to benchmark on, so every configuration ties and the first wins.
    Autotuner._bench = lambda *_args, **_kwargs: [0.0, 0.0, 0.0]

    patch_tensor = interpreter._patch_lang_tensor

    def patch_index_too(tensor: type, scope: Any) -> None:
        """Triton 3.6 calls `int` on arrays of one element, which newer NumPy refuses, in any `range(n)`."""
        patch_tensor(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda scalar: int(scalar.handle.data.item()))

    interpreter._patch_lang_tensor = patch_index_too
    _drop_idle_work()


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
