"""The build service, which answers a call of `load_inline` or `load` from the cache or from a builder."""

import contextlib
import os
import stat
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import kerneljudge_sandbox
from kerneljudge.models.results import Verdict
from kerneljudge.settings import Settings
from kerneljudge_sandbox import toolchain
from kerneljudge_sandbox.adapters.backends.registry import CUTLASS
from kerneljudge_sandbox.ipc.builder_messages import (
    EXTENSION_BUILT,
    BuildExtension,
    BuildRequest,
    ExtensionBuilt,
)
from kerneljudge_sandbox.ipc.channel import BadMessage, ChannelClosed, close_files
from kerneljudge_sandbox.supervisor.launcher import ConfinedProcess
from kerneljudge_worker.budgets import TimeBudgets
from kerneljudge_worker.builds.support_library import SupportLibrary
from kerneljudge_worker.disk_cache import DiskCache, cache_key
from kerneljudge_worker.exceptions import KilledByHost, Refusal
from kerneljudge_worker.file_locks import lock_any
from kerneljudge_worker.host_share import host_share
from kerneljudge_worker.readiness import await_ready

MAX_LIBRARY_BYTES = 256 << 20
_BYTES_PER_BUILD = 4 << 30  # With the real headers, for nvcc and the C++ compiler together.
_INCLUDING_CUDA_LIBRARIES = ("ATen/cuda/CUDAContext", "ATen/cuda/CUDABlas.h", "ATen/cuda/Exceptions.h")


@dataclass(frozen=True)
class BuildArtifact:
    """The outcome of one build: the builder's report, and the shared library."""

    report: ExtensionBuilt
    library: bytes | None
    """The library's bytes, or None after a compile error."""
    is_cached: bool = False


class BuildService:
    """A worker's way to compile extensions. Each build has a confined builder of its own.

    The cache, and the slots that limit how many builds run at once, are shared by all workers of the host.
    """

    def __init__(
        self, settings: Settings, start_builder: Callable[[], ConfinedProcess], architecture: str | None
    ) -> None:
        self.support = SupportLibrary(settings)
        self._start_builder = start_builder
        self._architecture = architecture
        self.is_thin = settings.thin_headers
        self._cache = DiskCache(settings.cache_dir / "builds.sqlite", settings.cache_mb << 20)
        self._locks = settings.cache_dir / "locks"
        self._slots = [
            self._locks / f"slot-{number}" for number in range(settings.max_builds or _default_max_builds())
        ]
        # A builder runs code from all over the sandbox package, so the cache's key covers the whole of it.
        self._fingerprint = cache_key(
            toolchain.fingerprint(Path(kerneljudge_sandbox.__file__).parent), CUTLASS.version()
        )

    def build(
        self, build: BuildExtension, budgets: TimeBudgets, team: str | None = "", *, keep: bool = True
    ) -> BuildArtifact:
        """Return the artifact from the cache, or else compile it and, with `keep`, cache it.

        A compile error is returned, not raised: it goes back to the submission, as it would from torch. Each
        team has its own cached builds, or a hit would reveal what others have sent. A `team` of None uses no
        cache.
        """
        if missing := self.missing_requirement(build):
            raise Refusal(Verdict.UNSUPPORTED, missing)
        with budgets.waiting(), contextlib.ExitStack() as held:
            is_thin = self.is_thin and build.may_include_torch
            build_request = BuildRequest(
                build=build, support=self.support.await_folder(budgets.check) if is_thin else None
            )
            # The key covers all that the builder is told, so its output reaches only an equal request.
            key = cache_key(build_request.model_dump_json(), self._fingerprint, self._architecture, team)
            held.enter_context(lock_any([self._locks / key], budgets.check))
            if team is not None and (stored := self._cache.get(key)) is not None:
                report, _, library = stored.partition(b"\n")
                return BuildArtifact(ExtensionBuilt.model_validate_json(report), library, is_cached=True)
            held.enter_context(lock_any(self._slots, budgets.check))
            with budgets.compiling():
                artifact = self._compile(build_request, budgets)
            if keep and team is not None and artifact.library is not None:
                self._cache.put(key, artifact.report.model_dump_json().encode() + b"\n" + artifact.library)
            return artifact

    def _compile(self, build_request: BuildRequest, budgets: TimeBudgets) -> BuildArtifact:
        with self._start_builder() as builder:
            await_ready(builder, "builder")
            builder.trace()
            try:
                return _receive_artifact(builder, build_request, budgets)
            finally:
                builder.freeze()
                if builder.was_killed:
                    raise KilledByHost("its builder or a compiler was killed")

    def missing_requirement(self, build: BuildExtension) -> str | None:
        """Return a message that names what this host lacks for the build, or None if it lacks nothing."""
        if build.needs_cuda and self._architecture is None:
            return "The submission builds CUDA code, and this worker has no GPU. Triton and C++ run here."
        if build.needs_cuda and toolchain.cuda_home() is None:
            return "The submission builds CUDA code, and this worker has no nvcc."
        if build.needs_cuda and (header := _missing_cuda_header(build)):
            return f"The submission needs {header}, which this worker's CUDA toolkit lacks."
        missing = [tool for tool in ("c++", "ninja") if toolchain.find_tool(tool) is None]
        return (
            f"The submission builds an extension, and this worker has no {missing[0]}." if missing else None
        )


def _receive_artifact(
    builder: ConfinedProcess, build_request: BuildRequest, budgets: TimeBudgets
) -> BuildArtifact:
    try:
        builder.channel.send(build_request, check_deadline=budgets.check)
        built = builder.channel.receive_with_files(EXTENSION_BUILT, budgets.check)
        try:
            return BuildArtifact(
                built.message, _read_library(built.files) if built.message.error is None else None
            )
        finally:
            close_files(built.files)
    except ChannelClosed:
        ending = builder.wait_for_exit()
        verdict = Verdict.RESOURCE_LIMIT if ending.exceeded else Verdict.COMPILE_ERROR
        raise Refusal(verdict, f"The build {ending.describe()}") from None
    except BadMessage as error:
        raise Refusal(Verdict.RULE_VIOLATION, f"The build sent {error}.") from None


def _missing_cuda_header(build: BuildExtension) -> str | None:
    """Return a header that the build needs and the CUDA toolkit lacks.

    A toolkit can be installed without its libraries, whose headers some of torch's include.
    """
    sources = build.text
    needs_all = any(header in sources for header in _INCLUDING_CUDA_LIBRARIES)
    return next((name for name in toolchain.missing_cuda_headers() if needs_all or name in sources), None)


def _read_library(files: list[int]) -> bytes:
    """Read the library that a builder sent. It may have sent anything, such as a pipe that never ends."""
    if len(files) != 1 or not stat.S_ISREG((status := os.fstat(files[0])).st_mode):
        raise BadMessage("something other than a library")
    if status.st_size > MAX_LIBRARY_BYTES:
        raise Refusal(Verdict.RESOURCE_LIMIT, f"The extension is larger than {MAX_LIBRARY_BYTES >> 20} MB.")
    try:
        return os.pread(files[0], status.st_size, 0)
    except OSError:
        raise BadMessage("a library that cannot be read") from None


def _default_max_builds() -> int:
    """Return how many builds this host can run at once, with a quarter of its cores left for timing."""
    share = host_share()
    return max(1, min(share.cores - share.cores // 4, share.memory_bytes // _BYTES_PER_BUILD))
