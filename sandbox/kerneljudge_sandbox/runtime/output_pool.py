"""Shared memory in which a submission's large outputs are allocated during audited calls.

Copying an output to the referee can take as long as the kernel did, and a tampered harness could skip the
copy. One that is made here needs none. The referee only reads it, since the submission may keep state here.
"""

import contextlib
import ctypes

import torch

from kerneljudge_sandbox.ipc.candidate_messages import TensorSlot
from kerneljudge_sandbox.runtime.arena import Arena
from kerneljudge_sandbox.runtime.cuda_driver import cuda

# From this size on, torch's allocator asks for a segment of the tensor's own size, rounded up.
_LARGE_BYTES = 10 << 20
_ROUNDING_BYTES = 2 << 20

_Allocate = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p)
_Free = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p)


def outbox_slots(outputs: list[TensorSlot]) -> dict[int, TensorSlot]:
    """Where each large output belongs in the outbox, by its number."""
    slots, offset = {}, 0
    for number, slot in enumerate(outputs):
        if slot.size_bytes >= _LARGE_BYTES:
            slots[number] = slot.model_copy(update={"offset": offset})
            offset += segment_bytes(slot)
    return slots


def segment_bytes(slot: TensorSlot) -> int:
    return -(-slot.size_bytes // _ROUNDING_BYTES) * _ROUNDING_BYTES


class OutputPool:
    """A pool of torch's allocator, whose first segment of each large output's size lies in the outbox."""

    def __init__(self) -> None:
        self._callbacks = (_Allocate(self._allocate), _Free(self._free))
        pointers = (ctypes.cast(callback, ctypes.c_void_p).value for callback in self._callbacks)
        self._allocator = torch._C._cuda_customAllocator(*pointers)  # type: ignore[arg-type]
        self._pool: torch.cuda.MemPool | None = None
        self._vacant: list[torch.Tensor] = []
        self._lent: dict[int, torch.Tensor] = {}
        self._slots: dict[int, TensorSlot] = {}
        self._addresses: dict[int, int | None] = {}

    def open(self, outbox: Arena, outputs: list[TensorSlot]) -> None:
        self._pool = None
        torch.cuda.empty_cache()  # The pool cannot use what is cached outside it.
        self._slots = outbox_slots(outputs)
        places = {
            number: outbox.bytes_of(slot.model_copy(update={"size_bytes": segment_bytes(slot)}))
            for number, slot in self._slots.items()
        }
        self._vacant = list(places.values())
        self._addresses = {number: place.data_ptr() for number, place in places.items()}
        self._pool = torch.cuda.MemPool(self._allocator)

    def addresses(self, outputs: list[TensorSlot]) -> dict[int, int | None]:
        """Of each large output's place, by its number. None if the outbox was made for other sizes."""
        slots = outbox_slots(outputs)
        return self._addresses if slots == self._slots else dict.fromkeys(slots)

    def in_use(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext() if self._pool is None else torch.cuda.use_mem_pool(self._pool)

    def _allocate(self, size_bytes: int, _device: int, _stream: int) -> int | None:
        for index, place in enumerate(self._vacant):
            if place.numel() == size_bytes:
                self._lent[place.data_ptr()] = self._vacant.pop(index)
                return place.data_ptr()
        status, address = cuda.cuMemAlloc(size_bytes)
        return int(address) if status == cuda.CUresult.CUDA_SUCCESS else None

    def _free(self, address: int, _size_bytes: int, _device: int, _stream: int) -> None:
        if self._lent.pop(address, None) is None:
            cuda.cuMemFree(address)
