"""The candidate's hooks into `load_inline` and Triton. They are conveniences, not defences."""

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

from kerneljudge.results import Device
from kerneljudge_sandbox.channel import Channel
from kerneljudge_sandbox.interpreter import adapt_interpreter
from kerneljudge_sandbox.protocol import BUILT, Build, Compiling


class BuildError(RuntimeError):
    """A RuntimeError, as torch's own is, since submissions catch that."""


class Compilers:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._talking = threading.RLock()
        self._extensions: dict[str, object] = {}
        self._names: list[str] = []
        self._triton_errors: list[BaseException] = []

    def install(self, device: Device) -> None:
        signature = inspect.signature(cpp_extension.load_inline)

        @functools.wraps(cpp_extension.load_inline)
        def load_inline(*args: Any, **kwargs: Any) -> object:
            return self._extension(Build.model_validate(signature.bind(*args, **kwargs).arguments))

        cpp_extension.load_inline = load_inline
        triton.compiler.compile = self._on_the_build_clock(triton.compiler.compile)
        if device == "cpu":
            adapt_interpreter()

    def raised(self, error: BaseException) -> bool:
        """Whether a compiler raised it. Triton's interpreter stands in for its compiler on the CPU."""
        return (
            isinstance(error, BuildError | InterpreterError | OutOfResources) or error in self._triton_errors
        )

    def _on_the_build_clock(self, compile_kernel: Callable[..., object]) -> Callable[..., object]:
        @functools.wraps(compile_kernel)
        def timed(*args: Any, **kwargs: Any) -> object:
            with self._talking:
                self._channel.send(Compiling(active=True))
                try:
                    return compile_kernel(*args, **kwargs)
                except Exception as error:
                    self._triton_errors.append(error)  # Not wrapped: the autotuner catches some by type.
                    raise
                finally:
                    self._channel.send(Compiling(active=False))

        return timed

    def _extension(self, build: Build) -> object:
        key = build.model_dump_json()
        with self._talking:
            if key not in self._extensions:
                self._extensions[key] = self._build_and_load(self._versioned(build))
                self._names.append(build.name)
            return self._extensions[key]

    def _versioned(self, build: Build) -> Build:
        """As in torch, a name that is used again with other sources gets a suffix."""
        version = self._names.count(build.name)
        return build.model_copy(update={"name": f"{build.name}_v{version}"}) if version else build

    def _build_and_load(self, build: Build) -> object:
        self._channel.send(build)
        reply = self._channel.receive_parcel(BUILT)
        if reply.message.error is not None:
            raise BuildError(f"Error building extension {build.name!r}:\n{reply.message.error}")
        path = Path(tempfile.mkdtemp(), f"{build.name}.so")
        with open(reply.files[0], "rb") as built, path.open("wb") as copy:
            shutil.copyfileobj(built, copy)
        try:
            return _load_library(build, path)
        except (ImportError, OSError) as error:
            reason = str(error).replace(f"{path.parent}/", "")
            raise BuildError(f"Extension {build.name!r} was compiled but does not load: {reason}") from None


def _load_library(build: Build, path: Path) -> object:
    if not build.is_python_module:
        torch.ops.load_library(str(path))
        return str(path)
    spec = importlib.util.spec_from_file_location(build.name, path)
    if spec is None or spec.loader is None:
        raise ImportError("it is not a Python module")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
