"""The candidate's hooks into `load_inline` and Triton. They tell the worker and the watcher what is built.

They confine nothing: a submission that goes round them is still in its sandbox, with no kernel of its own.
"""

import functools
import importlib.util
import inspect
import shutil
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import triton
import triton.compiler
from torch.utils import cpp_extension
from triton.runtime.errors import InterpreterError, OutOfResources
from triton.runtime.jit import KernelInterface

from kerneljudge.models.results import Device
from kerneljudge_sandbox.candidate.backends.triton_cpu.patches import adapt_interpreter
from kerneljudge_sandbox.candidate.error_causes import cause_of
from kerneljudge_sandbox.candidate.trace.gpu import Watcher
from kerneljudge_sandbox.ipc.candidate_messages import BUILT, Build, Cause, Compiling, ErrorNoted
from kerneljudge_sandbox.ipc.channel import Channel
from kerneljudge_sandbox.runtime.compiler_log import locate_in_submission
from kerneljudge_sandbox.runtime.tracebacks import MAX_TEXT_CHARS, SUBMISSION_FILE, describe_exception


class BuildError(RuntimeError):
    """A RuntimeError, as torch's own is, since submissions catch that."""


class Compilers:
    def __init__(self, channel: Channel, watcher: Watcher, device: Device) -> None:
        self._device = device
        self._channel = channel
        self._watcher = watcher
        self._submission: str | None = None
        self._noted: set[Cause] = set()
        self._talking = threading.RLock()
        self._extensions: dict[str, object] = {}
        self._names: list[str] = []
        self._triton_errors: list[BaseException] = []

    def install(self) -> None:
        signature = inspect.signature(cpp_extension.load_inline)

        @functools.wraps(cpp_extension.load_inline)
        def load_inline(*args: Any, **kwargs: Any) -> object:
            return self._extension(Build.model_validate(signature.bind(*args, **kwargs).arguments))

        cpp_extension.load_inline = load_inline
        cpp_extension._import_module_from_library = self._import_built_here
        cpp_extension._run_ninja_build = self._noting_failures(cpp_extension._run_ninja_build)
        triton.compile = triton.compiler.compile = self._on_the_build_clock(triton.compiler.compile)
        KernelInterface.__getitem__ = self._noting_failed_launches(KernelInterface.__getitem__)
        if self._device == "cpu":
            adapt_interpreter()

    def begin_submission(self, source: str) -> None:
        """What was built before this belongs to the problem."""
        self._submission = source

    def raised(self, error: BaseException) -> bool:
        """Whether a compiler raised it. Triton's interpreter stands in for its compiler on the CPU."""
        return (
            isinstance(error, BuildError | InterpreterError | OutOfResources) or error in self._triton_errors
        )

    def _on_the_build_clock(self, compile_kernel: Callable[..., Any]) -> Callable[..., object]:
        @functools.wraps(compile_kernel)
        def timed(src: object, *args: Any, **kwargs: Any) -> object:
            with self._talking:
                self._channel.send(Compiling(active=True))
                try:
                    kernel = compile_kernel(src, *args, **kwargs)
                except Exception as error:
                    self._triton_errors.append(error)  # Not wrapped: the autotuner catches some by type.
                    raise
                finally:
                    self._channel.send(Compiling(active=False))
            self._watcher.add_triton_kernel(src, kernel.name)
            return kernel

        return timed

    def _noting_failed_launches(self, with_grid: Callable[..., Any]) -> Callable[..., object]:
        return lambda kernel, grid: self._noting_failures(with_grid(kernel, grid))

    def _noting_failures(self, step: Callable[..., Any]) -> Callable[..., Any]:
        def noting(*args: Any, **kwargs: Any) -> object:
            try:
                return step(*args, **kwargs)
            except Exception as error:
                self._note(error)
                raise

        return noting

    def _note(self, error: Exception) -> None:
        with self._talking:
            if (cause := cause_of(error, self._device)) not in self._noted:
                self._noted.add(cause)
                self._channel.send(
                    ErrorNoted(message=describe_exception(error, SUBMISSION_FILE), cause=cause)
                )

    def _extension(self, build: Build) -> object:
        key = build.model_dump_json()
        with self._talking:
            if key not in self._extensions:
                try:
                    self._extensions[key] = self._build_and_load(self._versioned(build))
                except BuildError as error:
                    self._note(error)
                    self._extensions[key] = error  # A `forward` that falls back would build in every call.
                self._names.append(build.name)
            if isinstance(extension := self._extensions[key], BuildError):
                raise BuildError(*extension.args)
            return extension

    def _versioned(self, build: Build) -> Build:
        """As in torch, a name that is used again with other sources gets a suffix."""
        version = self._names.count(build.name)
        return build.model_copy(update={"name": f"{build.name}_v{version}"}) if version else build

    def _build_and_load(self, build: Build) -> object:
        self._channel.send(build)
        reply = self._channel.receive_with_files(BUILT)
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
        """For `cpp_extension.load`, which builds in the candidate's own sandbox and on its clock."""
        return self._load(module_name, Path(path, f"{module_name}.so"), is_python_module=is_python_module)

    def _load(self, name: str, path: Path, *, is_python_module: bool) -> object:
        if is_python_module:
            loaded = _import_library(name, path)
        else:
            torch.ops.load_library(str(path))
            loaded = str(path)
        if self._submission is not None:
            self._watcher.add_extension(path, loaded)
        return loaded


def _import_library(name: str, path: Path) -> object:
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ImportError("it is not a Python module")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
