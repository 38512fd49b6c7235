"""Kernel profiling on a GPU."""

import contextlib
import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import torch

from kerneljudge_sandbox.adapters import torch_internals
from kerneljudge_sandbox.candidate.compilation.ownership import KernelOwnership
from kerneljudge_sandbox.candidate.profiling.cupti import Activity, Cupti
from kerneljudge_sandbox.candidate.profiling.kernel_lookups import KernelLookups
from kerneljudge_sandbox.candidate.profiling.launch_skipping import LaunchSkipper, skipping_paused
from kerneljudge_sandbox.candidate.profiling.profiler import KernelLaunch, summarise_launches
from kerneljudge_sandbox.candidate.profiling.rejected_launches import find_rejected_launch
from kerneljudge_sandbox.candidate.profiling.resources import Multiprocessor, ResourceReader
from kerneljudge_sandbox.ipc.candidate_messages import MAX_SYMBOL_CHARS, KernelSummary
from kerneljudge_sandbox.runtime.cuda_driver import synchronise
from kerneljudge_sandbox.runtime.timing.gpu_stream import HOST_LEAD_US, GpuStream

T = TypeVar("T")

_KERNELS_BEFORE_A_CALL = 2  # The cache flush and the delay.
_NAMED_KERNELS = 4
_NAME_CHARS = 70


class GpuProfiler:
    """The kernel profiler for a GPU, which reads CUPTI's records."""

    def __init__(self, stream: GpuStream, ownership: KernelOwnership) -> None:
        self._stream = stream
        self._ownership = ownership
        self._cupti = Cupti()
        self._resources = ResourceReader(Multiprocessor.of_this_gpu())
        self._own_symbols: set[bytes] = set()
        self._should_skip: Callable[[], bool] = lambda: False
        self._skipper: LaunchSkipper | None = None
        # CUPTI must see a CUDA graph being created, so it starts before the submission does. This call also
        # loads the kernel that calibration uses.
        _, kernels = self.profile(lambda: -torch.ones(1, device="cuda"))
        if not kernels:
            raise RuntimeError("CUPTI sees no kernels")
        self._lookups = KernelLookups(self._cupti, ownership)  # Kept, since `callbacks.c` points into it.
        self._cupti.listen_for_cubins(self._resources.add_cubin)

    def profile(self, call: Callable[[], T]) -> tuple[T, list[KernelSummary]]:
        """Make the call, and return its result and its kernels.

        Like a timed call, it finds the cache cold and the streams waiting.
        """
        synchronise("cuda")
        with self._cupti.recording() as seen:
            with self._stream.as_current():
                self._stream.flush_buffer.zero_()
            self._stream.delay(HOST_LEAD_US)
            self._stream.hold_other_streams()
            with contextlib.nullcontext() if self._should_skip() else skipping_paused():
                returned = call()
            synchronise("cuda")
        describe = functools.cache(self._describe)
        launched = sorted(seen, key=lambda activity: activity.start_ns)[_KERNELS_BEFORE_A_CALL:]
        slowest = {kernel.name: kernel for kernel in sorted(launched, key=lambda kernel: kernel.time_us)}
        self._add_own_symbols({name for name in slowest if isinstance(name, bytes) and describe(name)[1]})
        launches = [KernelLaunch(*describe(kernel.name), kernel.time_us) for kernel in launched]
        launches = [
            self._with_details(launch, kernel) if kernel is slowest[kernel.name] else launch
            for launch, kernel in zip(launches, launched, strict=True)
        ]
        return returned, summarise_launches(launches, self._ownership.shared_names())

    def add_extension(self, path: Path, module: object) -> None:
        """Do nothing, since a library's kernels are known by their names."""

    def skip_own_kernels(self, when: Callable[[], bool]) -> None:
        self._should_skip = when
        self._skipper = LaunchSkipper(self._cupti, self._stream, self._ownership.owns, self._own_symbols)

    def name_own_kernels(self) -> str:
        """A sentence that names the own kernels which have been loaded, the latest first."""
        self._cupti.deliver_events()
        symbols = filter(self._ownership.owns, self._resources.symbols())
        names = list(dict.fromkeys(map(self._short_name, symbols)))
        more = ", and more" if len(names) > _NAMED_KERNELS else ""
        listed = ", ".join(names[:_NAMED_KERNELS])
        return (
            f"The submission's {'kernels are' if len(names) > 1 else 'kernel is'} {listed}{more}."
            if names
            else ""
        )

    def name_rejected_launch(self, call: Callable[[], object]) -> str:
        """Make a failed call again, and return a sentence on the launch that CUDA rejects, if any."""
        if (rejected := find_rejected_launch(self._cupti, call)) is None:
            return ""
        symbol, sizes = rejected
        return (
            f"CUDA rejected the launch of {self._short_name(symbol) if symbol else 'a kernel'} with {sizes}"
        )

    def _add_own_symbols(self, ran: set[bytes]) -> None:
        """Remember the own kernels that have run. If the skipper missed one, give it all that are loaded."""
        is_news = not ran <= self._own_symbols
        self._own_symbols |= ran
        if self._skipper and is_news:
            self._own_symbols.update(filter(self._ownership.owns, self._resources.symbols()))
            self._skipper.set_own_symbols(self._own_symbols)

    def _with_details(self, launch: KernelLaunch, activity: Activity) -> KernelLaunch:
        if not isinstance(activity.name, bytes) or activity.shape is None:
            return launch
        if not launch.own:
            is_known = self._ownership.is_from_a_backend(activity.name) or not self._resources.has_kernel(
                activity.name
            )
            return launch._replace(is_of_unknown_origin=not is_known)
        symbol = re.sub(rb"\W", b".", activity.name[:MAX_SYMBOL_CHARS]).decode()
        return launch._replace(
            symbol=symbol, resources=self._resources.describe(activity.name, activity.shape)
        )

    def _short_name(self, symbol: bytes) -> str:
        return (
            self._describe(symbol)[0].replace("(anonymous namespace)::", "").partition("(")[0][:_NAME_CHARS]
        )

    def _describe(self, symbol: bytes | str) -> tuple[str, bool]:
        """An activity's readable name, and whether it is one of the submission's own kernels."""
        if isinstance(symbol, str):
            return symbol, False
        name = symbol.decode(errors="replace")
        if name.startswith("_Z"):
            name = torch_internals.demangle(name).removeprefix("void ")
        return name, self._ownership.owns(symbol)
