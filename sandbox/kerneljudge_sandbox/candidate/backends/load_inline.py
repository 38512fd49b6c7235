"""The `load_inline` back end. A builder compiles each extension, and the candidate only loads it."""

import functools
import importlib.util
import inspect
import shutil
import tempfile
from pathlib import Path
from typing import Any

import torch
from torch.utils import cpp_extension

from kerneljudge_sandbox.adapters import torch_internals
from kerneljudge_sandbox.candidate.backends.reporter import BuildReporter
from kerneljudge_sandbox.candidate.profiling.profiler import BuildListener
from kerneljudge_sandbox.ipc.builder_messages import BuildExtension
from kerneljudge_sandbox.runtime.compiler_log import locate_in_submission
from kerneljudge_sandbox.runtime.tracebacks import MAX_TEXT_CHARS


class BuildError(RuntimeError):
    """A failure to build or load an extension.

    It is a RuntimeError, like torch's own, because submissions catch that.
    """


class LoadInlineHooks:
    """A replacement for `load_inline`, with hooks into `cpp_extension.load`.

    Both pass each of the submission's libraries to the profiler.
    """

    def __init__(self, reporter: BuildReporter, profiler: BuildListener) -> None:
        self._reporter = reporter
        self._profiler = profiler
        self._submission: str | None = None
        self._extensions: dict[str, object] = {}
        """The result of each build, by its arguments: what was loaded, or the error."""
        self._names: list[str] = []

    def install(self) -> None:
        signature = inspect.signature(cpp_extension.load_inline)

        @functools.wraps(cpp_extension.load_inline)
        def load_inline(*args: Any, **kwargs: Any) -> object:
            return self._extension(BuildExtension.model_validate(signature.bind(*args, **kwargs).arguments))

        cpp_extension.load_inline = load_inline
        torch_internals.hook_extension_builds(self._import_built_here, self._reporter.reporting_errors)

    def begin_submission(self, source: str) -> None:
        """Count later builds as the submission's, whose text is `source`. Earlier ones were the problem's."""
        self._submission = source

    def raised(self, error: BaseException) -> bool:
        """Whether the error is a failed build."""
        return isinstance(error, BuildError)

    def _extension(self, build: BuildExtension) -> object:
        """The loaded extension, which is built at the first request for it."""
        key = build.model_dump_json()
        with self._reporter.lock:
            if key not in self._extensions:
                try:
                    self._extensions[key] = self._build_and_load(self._versioned(build))
                except BuildError as error:
                    self._reporter.report_error(error)
                    # Otherwise a `forward` that catches the error would build again in every call.
                    self._extensions[key] = error
                self._names.append(build.name)
            if isinstance(extension := self._extensions[key], BuildError):
                raise BuildError(*extension.args)
            return extension

    def _versioned(self, build: BuildExtension) -> BuildExtension:
        """The build, with a suffix on its name if other sources have had that name, as torch does it."""
        version = self._names.count(build.name)
        return build.model_copy(update={"name": f"{build.name}_v{version}"}) if version else build

    def _build_and_load(self, build: BuildExtension) -> object:
        reply = self._reporter.request_build(build)
        if reply.message.error is not None:
            log = locate_in_submission(reply.message.error, reply.message.compiled, self._submission or "")
            raise BuildError(f"Error building extension {build.name!r}:\n{log[: MAX_TEXT_CHARS - 250]}")
        path = Path(tempfile.mkdtemp(), f"{build.name}.so")
        with open(reply.files[0], "rb") as built, path.open("wb") as copy:
            shutil.copyfileobj(built, copy)
        try:
            return self._load(build.name, path, is_python_module=build.is_python_module)
        except (ImportError, OSError) as error:
            reason = str(error).replace(f"{path.parent}/", "")
            raise BuildError(f"Extension {build.name!r} was compiled but does not load: {reason}") from None

    def _import_built_here(self, module_name: str, path: str, is_python_module: bool) -> object:
        """Load a library for `cpp_extension.load`, which compiles in the candidate, on its run time."""
        return self._load(module_name, Path(path, f"{module_name}.so"), is_python_module=is_python_module)

    def _load(self, name: str, path: Path, *, is_python_module: bool) -> object:
        if is_python_module:
            loaded = _import_library(name, path)
        else:
            torch.ops.load_library(str(path))
            loaded = str(path)
        if self._submission is not None:
            self._profiler.add_extension(path, loaded)
        return loaded


def _import_library(name: str, path: Path) -> object:
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ImportError("it is not a Python module")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
