"""Skipping kernels on a GPU, whichever way they are launched.

As the driver begins each launch, `callbacks.c` replaces a kernel that is to be skipped by one that does
nothing. If a driver ignored that, the kernel would run, and the kernel profiler would say so.
"""

import contextlib
import ctypes
import functools
from collections.abc import Callable, Collection, Iterator

from kerneljudge_sandbox.adapters import torch_internals
from kerneljudge_sandbox.candidate.profiling.callbacks import load_callbacks, set_pointer
from kerneljudge_sandbox.candidate.profiling.cupti import DRIVER_API, Cupti
from kerneljudge_sandbox.runtime.timing.gpu_stream import GpuStream

# CUPTI's numbers for the driver's functions, each with its form for per-thread default streams.
_HANDLERS = {"on_launch": (307, 442), "on_cooperative_launch": (477, 478), "on_configured_launch": (652, 653)}
_IsOwn = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_char_p)


class LaunchSkipper:
    """From its construction on, it skips the own kernels, unless it is paused.

    A thread that is not Python's cannot call `is_own`, so there it skips those that it has been given.
    """

    def __init__(
        self, cupti: Cupti, stream: GpuStream, is_own: Callable[[bytes], bool], own_symbols: Collection[bytes]
    ) -> None:
        torch_internals.never_compile(is_own)
        self._is_own = _IsOwn(functools.cache(is_own))
        self._lists: list[object] = []  # All are kept, since another thread may be reading an earlier one.
        set_pointer("is_own_in_python", self._is_own)
        self.set_own_symbols(own_symbols)
        set_pointer("delay_kernel", ctypes.c_void_p(int(stream.delay_kernel)))
        for handler, numbers in _HANDLERS.items():
            for number in numbers:
                cupti.enable(DRIVER_API, number, handler)

    def set_own_symbols(self, own_symbols: Collection[bytes]) -> None:
        self._lists.append(symbols := (ctypes.c_char_p * (len(own_symbols) + 1))(*own_symbols))
        set_pointer("own_symbols", symbols)


@contextlib.contextmanager
def skipping_paused() -> Iterator[None]:
    """Let all kernels run during the block."""
    is_paused = ctypes.c_bool.in_dll(load_callbacks(), "is_skipping_paused")
    is_paused.value = True
    try:
        yield
    finally:
        is_paused.value = False
