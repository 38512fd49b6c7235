"""The builder's entry point: it compiles one extension and sends the library to the worker.

It trusts nothing in the request: flags and includes can make a compiler do anything that the sandbox allows.
"""

from pathlib import Path
from typing import Any

from kerneljudge_sandbox.adapters import torch_internals
from kerneljudge_sandbox.builder.thin.compile import SourceError, compile_thin
from kerneljudge_sandbox.builder.thin.torch_build_files import build_without_loading
from kerneljudge_sandbox.ipc.builder_messages import (
    BUILD_REQUEST,
    INLINE_FILES,
    MAX_REASON_CHARS,
    BuildRequest,
    ExtensionBuilt,
)
from kerneljudge_sandbox.ipc.candidate_messages import Done
from kerneljudge_sandbox.ipc.channel import Channel
from kerneljudge_sandbox.runtime.compiler_log import describe_build_log
from kerneljudge_sandbox.runtime.tracebacks import printable


def main(channel: Channel) -> None:
    channel.send(Done())
    build_request, folder = channel.receive(BUILD_REQUEST), Path.cwd()
    compiler = _Compiler(build_request, folder)
    try:
        library = compiler.build().open("rb")
    except Exception as error:  # noqa: BLE001 - whatever fails in this phase is a compile error
        compiled = {
            name: Path(name).read_text(errors="replace") for name in INLINE_FILES if Path(name).exists()
        }
        log = describe_build_log(str(error).replace(f"{folder}/", ""))
        channel.send(compiler.report.model_copy(update={"error": log, "compiled": compiled}))
    else:
        with library:
            channel.send(compiler.report, library.fileno())
    # No second request comes. This waits because a killed compiler counts only while the builder is alive.
    channel.receive(BUILD_REQUEST)


class _Compiler:
    """One build, with thin headers where they suffice and otherwise with torch's real ones.

    torch writes the files and the commands in both cases, so the two differ only in their headers.
    """

    def __init__(self, build_request: BuildRequest, folder: Path) -> None:
        self._request = build_request
        self._folder = folder
        self._with_real_headers = torch_internals.ninja_runner()
        self.report = ExtensionBuilt(headers="real")
        """The report for the worker, which says which headers were used and why."""

    def build(self) -> Path:
        """Compile the extension, and return the library's path."""
        build = self._request.build
        build_without_loading(build, self._folder, self._compile)
        return self._folder / f"{build.name}.so"

    def _compile(self, *args: Any, **kwargs: Any) -> None:
        """Compile the files that torch has written. torch calls this in place of running ninja."""
        if self._request.support is not None:
            self.report = ExtensionBuilt(headers="thin")
            try:
                compile_thin(self._request.build, self._folder, self._request.support)
                return
            except SourceError:
                raise
            except Exception as error:  # noqa: BLE001 - not even a bug in the facade may become a verdict
                reason = printable(str(error).replace(f"{self._folder}/", ""))[:MAX_REASON_CHARS]
                self.report = ExtensionBuilt(headers="real", reason=reason)
        self._with_real_headers(*args, **kwargs)
