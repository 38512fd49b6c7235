"""Deciding whose a Python file or a shared library is: the submission's, or a library's or the problem's.

The files in the submission's folder are its own, and installed files are not. Any other file has been made at
run time, and belongs to the code that loads it. So what `torch.compile` or a library generates is not own.
"""

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any

from kerneljudge_sandbox.adapters import torch_internals
from kerneljudge_sandbox.adapters.backends.registry import BACKENDS
from kerneljudge_sandbox.runtime.importing import problem_folders, scratch_folder, submission_folder

_CALLED_THROUGH = tuple(f"{name}." for name in (*sys.stdlib_module_names, "kerneljudge_sandbox", "__main__"))
_LOADERS = tuple(f"{name}." for backend in BACKENDS for name in backend.loaders)


class CodeOrigins:
    """A record of whose each file is, which follows Python's audit events once it is started."""

    def __init__(self) -> None:
        self._scratch = f"{scratch_folder()}/"
        self._own_folder = f"{submission_folder()}/"
        self._problem_folders = tuple(f"{folder}/" for folder in problem_folders())
        self._generated: dict[str, bool] = {}
        self._thread = threading.local()
        self.libraries: dict[str, bytes] = {}
        """The content of each of the submission's shared libraries, by its path."""

    def start(self) -> None:
        torch_internals.never_compile(self._audit)
        sys.addaudithook(self._audit)

    def is_own_function(self, function: Callable[..., object]) -> bool:
        return self.is_own_file(function.__code__.co_filename)

    def is_own_file(self, file: str) -> bool:
        """Whether the Python file of that name is the submission's."""
        return file.startswith(self._own_folder) or self._generated.get(file, False)

    def is_own_library(self, path: str) -> bool:
        """Whether a loaded library is the submission's. One that Python never saw being loaded is."""
        path = os.path.realpath(path)
        return self._generated.get(path, path.startswith(self._scratch))

    def is_own_caller(self, *, through_loaders: bool = True) -> bool:
        """Whether the current call comes from the submission, and not from a library or the problem.

        The innermost frame decides that is not the standard library's, ours or, with `through_loaders`, that
        of a module which loads code for its caller.
        """
        if (is_own := getattr(self._thread, "is_own", None)) is not None:
            return bool(is_own)
        passed = _CALLED_THROUGH + _LOADERS if through_loaders else _CALLED_THROUGH
        frame: FrameType | None = sys._getframe()
        while frame is not None:
            if self.is_own_file(frame.f_code.co_filename):
                return True
            if not f"{frame.f_globals.get('__name__')}.".startswith(passed):
                return False
            frame = frame.f_back
        return True  # A thread of the submission's, or we are building its files.

    @contextlib.contextmanager
    def generating_for(self, function: Callable[..., object]) -> Iterator[None]:
        """Give what this thread loads during the block to whoever wrote the function."""
        before = getattr(self._thread, "is_own", None)
        self._thread.is_own = self.is_own_function(function)
        try:
            yield
        finally:
            self._thread.is_own = before

    def add_library(self, path: str) -> None:
        """Record a shared library that is about to be loaded. It is read now, as it may be deleted."""
        real = os.path.realpath(path)
        if self._is_installed(real) or not os.path.isfile(path):
            return
        self._generated[real] = real.startswith(self._own_folder) or self.is_own_caller()
        if self._generated[real]:
            self.libraries[real] = Path(path).read_bytes()

    def _is_installed(self, file: str) -> bool:
        return os.path.isabs(file) and not file.startswith(self._scratch) and os.path.exists(file)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "exec":
            file = getattr(arguments[0], "co_filename", self._own_folder)
            if not (file.startswith((self._own_folder, *self._problem_folders)) or self._is_installed(file)):
                # A compiler may run a rewritten function again, under its file's name.
                self._generated[file] = self._generated.get(file) or self.is_own_caller()
        elif event == "ctypes.dlopen" and arguments[0]:
            self.add_library(os.fsdecode(arguments[0]))
        elif event == "import" and arguments[1]:  # Only an extension module comes with its file.
            self.add_library(arguments[1])
