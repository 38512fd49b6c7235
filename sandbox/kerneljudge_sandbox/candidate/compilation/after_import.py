"""Patching a module as soon as it has been imported, without importing it."""

import contextlib
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

_Context = Callable[[], contextlib.AbstractContextManager[None]]


class AfterImport:
    """A finder for `sys.meta_path`, which finds a module as usual and adds to the step that runs it."""

    def __init__(self) -> None:
        self._hooks: dict[str, Callable[[ModuleType], None]] = {}
        self._contexts: dict[str, _Context] = {}

    def add_hook(self, name: str, hook: Callable[..., None], *arguments: object) -> None:
        """Have `hook` called with the module of that name, and then the arguments."""
        self._hooks[name] = lambda module: hook(module, *arguments)

    def add_context(self, name: str, context: _Context) -> None:
        """Have the module of that name run inside the context."""
        self._contexts[name] = context

    def install(self) -> None:
        """Start, and call the hooks of the modules that are imported already."""
        for name in self._hooks.keys() & sys.modules.keys():
            self._hooks[name](sys.modules[name])
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._hooks and name not in self._contexts:
            return None
        spec = PathFinder.find_spec(name, path, target)
        if spec is None or spec.loader is None:
            return None
        loader: Any = spec.loader  # Each module has a loader of its own.
        run = loader.exec_module

        def run_and_patch(module: ModuleType) -> None:
            with self._contexts.get(name, contextlib.nullcontext)():
                run(module)
            if name in self._hooks:
                self._hooks[name](module)

        loader.exec_module = run_and_patch
        return spec
