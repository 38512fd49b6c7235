"""Which kernels are the submission's own: those compiled from its Triton functions or into its extensions.

This runs in the candidate, so it holds against any use of torch and Triton, but not against a submission
that rewrites the harness.
"""

import ast
import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from triton.runtime.jit import JITFunction

from kerneljudge_sandbox.runtime.importing import MODULES_FOLDER

PROBLEM_MODULE = "problem"
_OTHERS = ("torch", "triton", PROBLEM_MODULE)  # `torch.compile` puts what it generates under `torch`.


def is_own_function(function: Callable[..., object]) -> bool:
    return is_own_module(function.__globals__)


def is_own_module(names: Mapping[str, object]) -> bool:
    """By the module's globals."""
    module, file = (str(names.get(name)) for name in ("__name__", "__file__"))
    return module.partition(".")[0] not in _OTHERS and Path(file).parent.name != MODULES_FOLDER


class Authorship:
    def __init__(self) -> None:
        self._functions: list[Any] = []
        self._triton_names: dict[bytes, bool] = {}
        self._libraries: list[bytes] = []

    def install(self) -> None:
        construct = JITFunction.__init__

        @functools.wraps(construct)
        def recording(kernel: Any, *args: Any, **kwargs: Any) -> None:
            construct(kernel, *args, **kwargs)
            if is_own_function(kernel.fn):
                self._functions.append(kernel)

        JITFunction.__init__ = recording

    def add_triton_kernel(self, source: Any, name: str) -> None:
        """`torch.compile` copies the submission's kernels into its files, where their bodies show them."""
        kernel = getattr(source, "fn", None)  # None for a file of Triton's intermediate code.
        own = (
            kernel is None
            or is_own_function(kernel.fn)
            or _body(kernel.src) in (_body(function.src) for function in self._functions)
        )
        # Lending its name to a generated kernel must not make that one the submission's.
        self._triton_names[name.encode()] = own and self._triton_names.get(name.encode(), True)

    def add_library(self, path: Path) -> None:
        self._libraries.append(path.read_bytes())

    def owns(self, symbol: bytes) -> bool:
        """A library holds the name of each of its kernels, to register it with CUDA."""
        if symbol in self._triton_names:
            return self._triton_names[symbol]
        return any(symbol + b"\0" in library for library in self._libraries)


def _body(function: str) -> list[str]:
    return [ast.dump(statement) for statement in getattr(ast.parse(function).body[0], "body", [])]
