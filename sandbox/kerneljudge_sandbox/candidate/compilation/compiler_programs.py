"""Hooks for a submission that runs a compiler itself, as with `subprocess.run(["nvcc", ...])`."""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from typing import Any

from kerneljudge_sandbox.adapters.backends.interface import CompileListener

_COMPILER = re.compile(
    r"(?:^|&&|;)\s*(?:\S*/)?(?:nvcc|ptxas|g?cc|[gc]\+\+|clang(?:\+\+)?|ninja|c?make)(?:\s|$)"
)


def hook_compiler_programs(listener: CompileListener, is_own_caller: Callable[[], bool]) -> None:
    """Count the wait for such a compiler as compiling, and keep its log if it fails."""

    def is_compiler(command: Any) -> bool:
        parts = command if isinstance(command, list | tuple) else [command]
        return bool(_COMPILER.search(" ".join(map(str, parts[:1])))) and is_own_caller()

    class Popen(subprocess.Popen[Any]):
        def __init__(self, args: Any, *more: Any, **options: Any) -> None:
            self._is_compiler, self._errors = is_compiler(args), None
            if self._is_compiler and not more and options.get("stderr") is None:
                self._errors = options["stderr"] = tempfile.TemporaryFile()  # noqa: SIM115
            super().__init__(args, *more, **options)

        def communicate(self, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
            with self._waiting():
                outputs = super().communicate(*args, **kwargs)
            self._record_log(*outputs)
            return outputs

        def wait(self, timeout: float | None = None) -> int:
            with self._waiting():
                code = super().wait(timeout)
            self._record_log()
            return code

        def _waiting(self) -> contextlib.AbstractContextManager[None]:
            is_running = self._is_compiler and self.returncode is None
            return listener.compiling() if is_running else contextlib.nullcontext()

        def _record_log(self, *outputs: str | bytes | None) -> None:
            if self._errors:
                self._errors.seek(0)
                outputs = (*outputs, self._errors.read().decode(errors="replace"))
                print(outputs[-1], end="", file=sys.stderr)
                self._errors = None
            if self._is_compiler and self.returncode and any(outputs):
                listener.record_failure("\n".join(map(os.fsdecode, filter(None, outputs))))

    system = os.system

    def run_in_a_shell(command: Any) -> int:
        return Popen(command, shell=True).wait() << 8 if is_compiler(command) else system(command)

    subprocess.Popen, os.system = Popen, run_in_a_shell  # type: ignore[misc]
