"""The output pool: shared memory in which a submission's large outputs are allocated during audited calls.

Copying an output to the referee can take as long as the kernel did, and a tampered harness could skip the
copy. An output that is allocated here needs none. The referee creates the memory but only reads it, since the
submission may keep state there.
"""

import contextlib
import ctypes

import torch

from kerneljudge_sandbox.adapters import torch_internals
from kerneljudge_sandbox.ipc.candidate_messages import TensorSlot
from kerneljudge_sandbox.runtime.arena import Arena
from kerneljudge_sandbox.runtime.cuda_driver import cuda

# From this size on, torch's allocator asks for a segment of the tensor's own size, rounded up.
_LARGE_BYTES = 10 << 20
_ROUNDING_BYTES = 2 << 20

_Allocate = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p)
_Free = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p)


def pool_slots(outputs: list[TensorSlot]) -> dict[int, TensorSlot]:
    """The slot in the pool of each large output, by the output's index."""
    slots, offset = {}, 0
    for number, slot in enumerate(outputs):
        if slot.size_bytes >= _LARGE_BYTES:
            slots[number] = slot.model_copy(update={"offset": offset})
            offset += segment_bytes(slot)
    return slots


def segment_bytes(slot: TensorSlot) -> int:
    """The size of the segment that torch's allocator requests for a large tensor."""
    return -(-slot.size_bytes // _ROUNDING_BYTES) * _ROUNDING_BYTES


class OutputPool:
    """The candidate's side of the output pool.

    It is a `torch.cuda.MemPool` whose first segment of each large output's size lies in the shared memory.
    """

    def __init__(self) -> None:
        self._callbacks = (_Allocate(self._allocate), _Free(self._free))
        pointers = (ctypes.cast(callback, ctypes.c_void_p).value for callback in self._callbacks)
        self._allocator = torch_internals.custom_allocator(*pointers)
        self._pool: torch.cuda.MemPool | None = None
        self._free_segments: list[torch.Tensor] = []
        self._used_segments: dict[int, torch.Tensor] = {}
        self._slots: dict[int, TensorSlot] = {}
        self._addresses: dict[int, int | None] = {}

    def open(self, pool_memory: Arena, outputs: list[TensorSlot]) -> None:
        """Start a new pool in that shared memory, for outputs of these sizes."""
        self._pool = None
        torch.cuda.empty_cache()  # The pool cannot use what is cached outside it.
        self._slots = pool_slots(outputs)
        segments = {
            number: pool_memory.bytes_of(slot.model_copy(update={"size_bytes": segment_bytes(slot)}))
            for number, slot in self._slots.items()
        }
        self._free_segments = list(segments.values())
        self._addresses = {number: segment.data_ptr() for number, segment in segments.items()}
        self._pool = torch.cuda.MemPool(self._allocator)

    def addresses(self, outputs: list[TensorSlot]) -> dict[int, int | None]:
        """The address in the pool of each large output, by its index.

        Each is None if the pool was made for other sizes.
        """
        slots = pool_slots(outputs)
        return self._addresses if slots == self._slots else dict.fromkeys(slots)

    def in_use(self) -> contextlib.AbstractContextManager[None]:
        """A context in which torch allocates from the pool, if one is open."""
        return contextlib.nullcontext() if self._pool is None else torch.cuda.use_mem_pool(self._pool)

    def _allocate(self, size_bytes: int, _device: int, _stream: int) -> int | None:
        for index, segment in enumerate(self._free_segments):
            if segment.numel() == size_bytes:
                self._used_segments[segment.data_ptr()] = self._free_segments.pop(index)
                return segment.data_ptr()
        status, address = cuda.cuMemAlloc(size_bytes)
        return int(address) if status == cuda.CUresult.CUDA_SUCCESS else None

    def _free(self, address: int, _size_bytes: int, _device: int, _stream: int) -> None:
        if self._used_segments.pop(address, None) is None:
            cuda.cuMemFree(address)
