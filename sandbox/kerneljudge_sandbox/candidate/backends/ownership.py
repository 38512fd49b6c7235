"""Deciding which kernels are the submission's own: those from its Triton functions or its extensions.

This runs in the candidate, so it holds against any use of torch and Triton, but not against a submission that
rewrites the harness.
"""

import ast
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from kerneljudge_sandbox.adapters.triton_internals import compiler
from kerneljudge_sandbox.runtime.importing import MODULES_FOLDER

PROBLEM_MODULE = "problem"
_FOREIGN_MODULES = (
    "torch",
    "triton",
    PROBLEM_MODULE,
)  # `torch.compile` puts the code that it generates under `torch`.


def is_own_function(function: Callable[..., object]) -> bool:
    return is_own_module(function.__globals__)


def is_own_module(names: Mapping[str, object]) -> bool:
    """Whether the module with these globals is the submission's, and not a library's or the problem's."""
    module, file = (str(names.get(name)) for name in ("__name__", "__file__"))
    return module.partition(".")[0] not in _FOREIGN_MODULES and Path(file).parent.name != MODULES_FOLDER


class KernelOwnership:
    """A record of what has been compiled for the GPU, which says whose each kernel is."""

    def __init__(self) -> None:
        self._functions: list[Any] = []
        self._triton_names: dict[bytes, bool] = {}
        self._libraries: list[bytes] = []

    def install(self) -> None:
        compiler.after_each_jit_function(self._record_function)

    def _record_function(self, kernel: Any) -> None:
        if is_own_function(compiler.python_function(kernel)):
            self._functions.append(kernel)

    def add_triton_kernel(self, source: Any, name: str) -> None:
        """Record a kernel that Triton has compiled.

        `torch.compile` copies the submission's kernels into its own files, so they are also recognised by
        their bodies. A kernel compiled from Triton's intermediate code counts as the submission's.
        """
        kernel = compiler.jit_function_of(source)
        own = (
            kernel is None
            or is_own_function(compiler.python_function(kernel))
            or _body(kernel) in map(_body, self._functions)
        )
        # A generated kernel must not become the submission's by sharing a name with one that is.
        self._triton_names[name.encode()] = own and self._triton_names.get(name.encode(), True)

    def add_library(self, path: Path) -> None:
        self._libraries.append(path.read_bytes())

    def owns(self, symbol: bytes) -> bool:
        """Whether the kernel with that symbol is the submission's.

        A library contains the name of each of its kernels, to register it with CUDA.
        """
        if symbol in self._triton_names:
            return self._triton_names[symbol]
        return any(symbol + b"\0" in library for library in self._libraries)


def _body(kernel: Any) -> list[str]:
    """The statements of a `triton.jit` function, in a form that can be compared."""
    function = compiler.source_text(kernel)
    return [ast.dump(statement) for statement in getattr(ast.parse(function).body[0], "body", [])]
