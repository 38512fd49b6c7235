"""The confined process that compiles one extension, without the GPU, and hands back the library.

Trusts nothing in the request: flags and includes can make a compiler do anything that the sandbox allows.
"""

from pathlib import Path
from typing import Any

from torch.utils import cpp_extension

from kerneljudge_sandbox.builder.thin.compile import OwnError, compile_thin
from kerneljudge_sandbox.builder.thin.torch_build_files import build_unloaded
from kerneljudge_sandbox.ipc.candidate_messages import (
    BUILD_REQUEST,
    MAX_NAME_CHARS,
    BuildRequest,
    Built,
    Done,
)
from kerneljudge_sandbox.ipc.channel import Channel
from kerneljudge_sandbox.runtime.compiler_log import COMPILED_FILES, describe_build_log
from kerneljudge_sandbox.runtime.tracebacks import printable


def main(channel: Channel) -> None:
    channel.send(Done())
    build_request, folder = channel.receive(BUILD_REQUEST), Path.cwd()
    compiler = _Compiler(build_request, folder)
    try:
        library = compiler.build().open("rb")
    except Exception as error:  # noqa: BLE001 - whatever fails in this phase is a compile error
        compiled = {
            name: Path(name).read_text(errors="replace") for name in COMPILED_FILES if Path(name).exists()
        }
        log = describe_build_log(str(error).replace(f"{folder}/", ""))
        channel.send(compiler.path_taken.model_copy(update={"error": log, "compiled": compiled}))
    else:
        with library:
            channel.send(compiler.path_taken, library.fileno())
    channel.receive(
        BUILD_REQUEST
    )  # None comes. A kill of a compiler counts only while this process is alive.


class _Compiler:
    """torch writes the files and the commands for both paths, so they differ in their headers alone."""

    def __init__(self, build_request: BuildRequest, folder: Path) -> None:
        self._commission = build_request
        self._folder = folder
        self._with_real_headers = cpp_extension._run_ninja_build
        self.path_taken = Built(headers="real")

    def build(self) -> Path:
        build = self._commission.build
        build_unloaded(build.model_dump(exclude={"kind"}), self._folder, self._compile)
        return self._folder / f"{build.name}.so"

    def _compile(self, *args: Any, **kwargs: Any) -> None:
        if self._commission.support is not None:
            self.path_taken = Built(headers="thin")
            try:
                return compile_thin(self._commission.build, self._folder, self._commission.support)
            except OwnError:
                raise
            except Exception as gap:  # noqa: BLE001 - not even a fault of the facade's may become a verdict
                reason = printable(str(gap).replace(f"{self._folder}/", ""))[:MAX_NAME_CHARS]
                self.path_taken = Built(headers="real", reason=reason)
        return self._with_real_headers(*args, **kwargs)
