"""Making Triton's interpreter, which stands in for the GPU, accept what the compiler accepts."""

import dataclasses
from typing import Any

from triton.runtime import interpreter
from triton.runtime.autotuner import Autotuner


def adapt_interpreter() -> None:
    # There is no GPU to benchmark on, so every configuration ties and the first wins.
    Autotuner._bench = lambda *_args, **_kwargs: [0.0, 0.0, 0.0]

    # It works out whether each integer operation overflows, at several times its cost, and drops the answer.
    builder = interpreter.interpreter_builder
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)

    patch_tensor = interpreter._patch_lang_tensor

    def patch_index_too(tensor: type, scope: Any) -> None:
        """Triton 3.6 calls `int` on arrays of one element, which newer NumPy refuses, in any `range(n)`."""
        patch_tensor(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda scalar: int(scalar.handle.data.item()))

    interpreter._patch_lang_tensor = patch_index_too
