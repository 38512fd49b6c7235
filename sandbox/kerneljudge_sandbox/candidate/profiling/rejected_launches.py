"""Finding the launch that CUDA has rejected. Its error comes later, from whatever checks for one."""

import contextlib
import ctypes
import math
from collections.abc import Callable

from kerneljudge_sandbox.candidate.profiling.callbacks import Event, EventKind
from kerneljudge_sandbox.candidate.profiling.cupti import RUNTIME_API, Cupti

# CUPTI's numbers for `cudaLaunchKernel`, `cudaLaunchCooperativeKernel` and what `<<<>>>` calls in CUDA 13,
# each with its form for per-thread default streams.
_LAUNCHES = (211, 214, 269, 270, 505, 506)
_MAX_THREADS = 1024
_MAX_GRID_Y_AND_Z = 65535
_MAX_BLOCK_Z = 64
_DEFAULT_SHARED_BYTES = 48 << 10


class _Launch(ctypes.Structure):
    """The arguments of each of those functions."""

    _fields_ = (
        ("function", ctypes.c_void_p),
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("parameters", ctypes.c_void_p),
        ("shared_bytes", ctypes.c_size_t),
    )


def find_rejected_launch(cupti: Cupti, call: Callable[[], object]) -> tuple[bytes | None, str] | None:
    """Make the call again. Returns the symbol of the first launch that fails, and what is wrong with it."""
    rejected = []

    def describe(event: Event) -> None:
        launch = _Launch.from_address(event.address)
        sizes = describe_sizes(tuple(launch.grid), tuple(launch.block), launch.shared_bytes)
        rejected.append((event.text, sizes))

    cupti.listeners[EventKind.REJECTED_LAUNCH] = describe
    with contextlib.suppress(Exception), contextlib.ExitStack() as enabled:
        for number in _LAUNCHES:
            with contextlib.suppress(RuntimeError):  # An older CUPTI does not know it.
                cupti.enable(RUNTIME_API, number, "on_runtime_launch")
                enabled.callback(cupti.disable, RUNTIME_API, number)
        call()
    cupti.deliver_events()
    return next(iter(rejected), None)


def describe_sizes(grid: tuple[int, ...], block: tuple[int, ...], shared_bytes: int) -> str:
    """A rejected launch's sizes, and the limit that they probably break."""
    if 0 in (*grid, *block):
        cause = "No size may be 0."
    elif math.prod(block) > _MAX_THREADS or block[2] > _MAX_BLOCK_Z:
        cause = f"A block can have at most {_MAX_THREADS:,} threads, and {_MAX_BLOCK_Z} in z."
    elif max(grid[1:]) > _MAX_GRID_Y_AND_Z:
        cause = f"A grid can have at most {_MAX_GRID_Y_AND_Z:,} blocks in y and z."
    elif shared_bytes > _DEFAULT_SHARED_BYTES:
        cause = "More than 48 KiB needs cudaFuncSetAttribute, and must fit in a multiprocessor."
    else:
        cause = "The block may need more registers than there are, or more threads than its launch bounds."
    return f"grid {grid}, block {block} and {shared_bytes:,} B of dynamic shared memory. {cause}"
