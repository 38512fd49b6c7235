"""What a back end declares, and the interface through which its hooks report what it compiles."""

import contextlib
import functools
import importlib.metadata
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol


class CompileListener(Protocol):
    """The candidate's side of a back end's hooks."""

    def compiling(self, source: str | None = None) -> contextlib.AbstractContextManager[None]:
        """A context whose time counts as compiling, and whose exception counts as a compile error.

        `source` is the C++ text, if the compiler's log refers to lines that are in no file.
        """

    def record_failure(self, log: str, source: str | None = None) -> None:
        """Record the log of a compiler that has failed without raising an exception."""

    def add_kernel(self, name: str, *, is_own: bool) -> None:
        """Record whose the kernel of that name is."""

    def suffix_for(self, name: str, *, is_own: bool) -> str:
        """What to add to a new kernel's name, so that an own kernel and a library's do not share it."""

    def add_library(self, path: str) -> None:
        """Record a shared library that is about to be loaded. It belongs to the code that asks for it."""

    def is_own_function(self, function: Callable[..., object]) -> bool:
        """Whether the submission wrote the Python function."""

    def is_own_caller(self) -> bool:
        """Whether the current call comes from the submission, and not from a library or the problem."""

    def generating_for(self, function: Callable[..., object]) -> contextlib.AbstractContextManager[None]:
        """A context in which generated code belongs to whoever wrote the function."""


Hook = Callable[[Any, CompileListener], None]
"""A function that patches a module which has just been imported."""


@dataclass(frozen=True, kw_only=True)
class Backend:
    """One way of writing and compiling a kernel."""

    name: str
    """Its name in a worker's list of back ends."""
    title: str
    """Its name for people."""

    # Whether a worker has it.
    package: str
    """The installed package that provides it."""
    extra: str = "worker"
    """The extra of kerneljudge that installs the package."""
    needs_gpu: bool = True
    needs_nvcc: bool = False

    # Whether a submission uses it.
    imports: tuple[str, ...] = ()
    """The modules whose import shows that."""
    pattern: str | None = None
    """A regular expression for other code that shows it."""

    # How its compiling is recognised, and how its errors read.
    environment: Mapping[str, str] = field(default_factory=dict)
    """Variables for confined processes. In a value, `{architecture}` stands for the GPU's."""
    hooks: Mapping[str, Hook] = field(default_factory=dict)
    """The hooks, by the module that each patches."""
    loaders: tuple[str, ...] = ()
    """Modules that load code for their caller, so that the code is the caller's and not theirs."""
    front_end: tuple[str, ...] = ()
    """Modules or functions that translate a kernel's Python. An exception under one is a compile error."""

    example: str | None = None
    """The bundled example for `swiglu` with which a worker checks that the back end works."""

    @property
    def is_optional(self) -> bool:
        """Whether a worker can be installed without it."""
        return self.extra != "worker"

    def version(self) -> str | None:
        """The installed version of its package, or None."""
        try:
            return importlib.metadata.version(self.package)
        except importlib.metadata.PackageNotFoundError:
            return None


def wrap_compiler(
    owner: object, name: str, listener: CompileListener, source_of: Callable[..., str] | None = None
) -> None:
    """Count each call of `owner.name` as compiling. `source_of` finds the C++ text among its arguments."""
    compile_code = getattr(owner, name)

    @functools.wraps(compile_code)
    def compiling(*args: Any, **kwargs: Any) -> object:
        with listener.compiling(source_of and source_of(*args, **kwargs)):
            return compile_code(*args, **kwargs)

    setattr(owner, name, compiling)
