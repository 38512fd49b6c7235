"""Kernel profiling on a GPU."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import torch

from kerneljudge_sandbox.adapters import torch_internals
from kerneljudge_sandbox.candidate.compilation.ownership import KernelOwnership
from kerneljudge_sandbox.candidate.profiling.cupti import Cupti
from kerneljudge_sandbox.candidate.profiling.kernel_lookups import KernelLookups
from kerneljudge_sandbox.candidate.profiling.launch_skipping import LaunchSkipper
from kerneljudge_sandbox.candidate.profiling.profiler import KernelLaunch, summarise_launches
from kerneljudge_sandbox.ipc.candidate_messages import KernelSummary
from kerneljudge_sandbox.runtime.cuda_driver import synchronise
from kerneljudge_sandbox.runtime.timing.gpu_stream import HOST_LEAD_US, GpuStream

T = TypeVar("T")

_KERNELS_BEFORE_A_CALL = 2  # The cache flush and the delay.


class GpuProfiler:
    """The kernel profiler for a GPU, which reads CUPTI's records."""

    def __init__(self, stream: GpuStream, ownership: KernelOwnership) -> None:
        self._stream = stream
        self._ownership = ownership
        self._cupti = Cupti()
        # CUPTI must see a CUDA graph being created, so it starts before the submission does. This call also
        # loads the kernel that calibration uses.
        _, kernels = self.profile(lambda: -torch.ones(1, device="cuda"))
        if not kernels:
            raise RuntimeError("CUPTI sees no kernels")
        KernelLookups(self._cupti, ownership)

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
            returned = call()
            synchronise("cuda")
        describe = functools.cache(self._describe)
        launched = sorted(seen, key=lambda activity: activity.start_ns)[_KERNELS_BEFORE_A_CALL:]
        launches = (KernelLaunch(*describe(kernel.name), kernel.time_us) for kernel in launched)
        return returned, summarise_launches(launches, self._ownership.shared_names())

    def add_extension(self, path: Path, module: object) -> None:
        """Do nothing, since a library's kernels are known by their names."""

    def skip_own_kernels(self, when: Callable[[], bool]) -> None:
        owns = functools.cache(self._ownership.owns)
        LaunchSkipper(self._cupti, self._stream, lambda symbol: when() and owns(symbol))

    def _describe(self, symbol: bytes | str) -> tuple[str, bool]:
        """An activity's readable name, and whether it is one of the submission's own kernels."""
        if isinstance(symbol, str):
            return symbol, False
        name = symbol.decode(errors="replace")
        if name.startswith("_Z"):
            name = torch_internals.demangle(name).removeprefix("void ")
        return name, self._ownership.owns(symbol)
