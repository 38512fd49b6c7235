"""Hooks for torch's `load_inline` and `load`. A builder compiles each extension, which is loaded here."""

import functools
import importlib.util
import inspect
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.utils import cpp_extension

from kerneljudge_sandbox.adapters import torch_internals
from kerneljudge_sandbox.candidate.compilation.compile_errors import BuildError, ErrorLocator
from kerneljudge_sandbox.candidate.compilation.extension_files import PortableBuild, portable_build
from kerneljudge_sandbox.candidate.compilation.origins import CodeOrigins
from kerneljudge_sandbox.candidate.compilation.reporter import BuildReporter
from kerneljudge_sandbox.ipc.builder_messages import BuildExtension
from kerneljudge_sandbox.runtime.tracebacks import MAX_TEXT_CHARS

ExtensionListener = Callable[[Path, object], None]
"""A function that is given each of the submission's libraries once it is loaded, and its module."""


class ExtensionHooks:
    """Replacements for `load_inline` and `load`."""

    def __init__(
        self, reporter: BuildReporter, origins: CodeOrigins, locator: ErrorLocator, on_load: ExtensionListener
    ) -> None:
        self._reporter = reporter
        self._origins = origins
        self._locator = locator
        self._on_load = on_load
        self._extensions: dict[str, object] = {}
        """The result of each build, by its arguments: what was loaded, or the error."""
        self._names: list[str] = []

    def install(self) -> None:
        cpp_extension.load_inline = self._replacement(cpp_extension.load_inline)
        cpp_extension.load = self._replacement(cpp_extension.load)
        torch_internals.hook_extension_builds(self._import_built_here, self._building_here)

    def _replacement(self, original: Callable[..., Any]) -> Callable[..., Any]:
        signature = inspect.signature(original)

        @functools.wraps(original)
        def building(*args: Any, **kwargs: Any) -> object:
            arguments = signature.bind(*args, **kwargs).arguments
            if (portable := portable_build(arguments)) is None:
                return original(*args, **kwargs)
            return self._extension(portable, arguments.get("build_directory"))

        return building

    def _extension(self, portable: PortableBuild, folder: str | None) -> object:
        """The loaded extension, which is built at the first request for it."""
        key = portable.build.model_dump_json()
        with self._reporter.lock:
            if key not in self._extensions:
                try:
                    self._extensions[key] = self._build_and_load(portable, folder)
                except BuildError as error:
                    self._reporter.report_error(error)
                    # Otherwise a `forward` that catches the error would build again in every call.
                    self._extensions[key] = error
                self._names.append(portable.build.name)
            if isinstance(extension := self._extensions[key], BuildError):
                raise BuildError(*extension.args)
            return extension

    def _versioned(self, build: BuildExtension) -> BuildExtension:
        """The build, with a suffix on its name if other sources have had that name, as torch does it."""
        version = self._names.count(build.name)
        return build.model_copy(update={"name": f"{build.name}_v{version}"}) if version else build

    def _build_and_load(self, portable: PortableBuild, folder: str | None) -> object:
        build = self._versioned(portable.build)
        reply = self._reporter.request_build(build)
        if reply.message.error is not None:
            log = portable.with_local_paths(reply.message.error)
            raise self._error(build.name, self._locator.locate(log, compiled=reply.message.compiled))
        path = _library_path(build.name, folder)
        with open(reply.files[0], "rb") as built, path.open("wb") as copy:
            shutil.copyfileobj(built, copy)
        try:
            return self._load(build.name, path, is_python_module=build.is_python_module)
        except (ImportError, OSError) as error:
            reason = str(error).replace(f"{path.parent}/", "")
            raise BuildError(f"Extension {build.name!r} was compiled but does not load: {reason}") from None

    def _building_here(self, run_ninja: Callable[..., object]) -> Callable[..., object]:
        """Wrap torch's call of ninja, which it makes here for a build that cannot be sent to a builder."""

        def building(build_directory: str, *args: Any, **kwargs: Any) -> None:
            try:
                with self._reporter.compiling():
                    run_ninja(build_directory, *args, **kwargs)
            except RuntimeError as error:
                raise self._error(Path(build_directory).name, self._locator.locate(str(error))) from None

        return self._reporter.reporting_errors(building)

    def _import_built_here(self, module_name: str, path: str, is_python_module: bool) -> object:
        return self._load(module_name, Path(path, f"{module_name}.so"), is_python_module=is_python_module)

    def _load(self, name: str, path: Path, *, is_python_module: bool) -> object:
        if is_python_module:
            loaded = _import_library(name, path)
        else:
            torch.ops.load_library(str(path))
            loaded = str(path)
        if self._origins.is_own_library(str(path)):
            self._on_load(path, loaded)
        return loaded

    @staticmethod
    def _error(name: str, log: str) -> BuildError:
        return BuildError(f"Error building extension {name!r}:\n{log[: MAX_TEXT_CHARS - 250]}")


def _library_path(name: str, folder: str | None) -> Path:
    """Where to put a library: in the folder that the submission has named, if it can be written there."""
    if folder is not None:
        path = Path(folder, f"{name}.so").absolute()
        try:
            path.touch(exist_ok=False)
        except OSError:
            pass
        else:
            return path
    return Path(tempfile.mkdtemp(), f"{name}.so")


def _import_library(name: str, path: Path) -> object:
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ImportError("it is not a Python module")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
