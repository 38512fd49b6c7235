"""The arena: memory that the referee and a candidate both map, through which inputs and outputs pass.

The referee creates it and chooses every slot. It reads nothing from the arena but tensors' elements.
"""

import mmap
import weakref
from typing import Any

import torch

from kerneljudge.models.results import Device
from kerneljudge_sandbox.confinement.linux import sealed_memory
from kerneljudge_sandbox.ipc.candidate_messages import TensorSlot
from kerneljudge_sandbox.runtime.cuda_driver import checked, cuda

_GRANULE_BYTES = 2 << 20


class Arena:
    """One process's mapping of a shared region, on the GPU or in host memory."""

    def __init__(self, file: int, size_bytes: int, device: Device) -> None:
        """Map the arena behind a descriptor, which stays the caller's to close."""
        self.size_bytes = size_bytes
        self._device = device
        self._memory = _GpuMapping(file, size_bytes) if device == "cuda" else mmap.mmap(file, size_bytes)

    def bytes_of(self, slot: TensorSlot) -> torch.Tensor:
        """A slot's bytes, as a tensor with a storage of its own, like one from torch's allocator."""
        if slot.size_bytes == 0:
            return torch.empty(0, dtype=torch.uint8, device=self._device)
        if isinstance(self._memory, _GpuMapping):
            return torch.as_tensor(_GpuSpan(self._memory, slot), device="cuda")
        return torch.frombuffer(self._memory, dtype=torch.uint8, count=slot.size_bytes, offset=slot.offset)

    def tensor(self, slot: TensorSlot) -> torch.Tensor:
        """A view of a slot, with its type, shape and strides."""
        return as_tensor(self.bytes_of(slot), slot)


def as_tensor(data: torch.Tensor, slot: TensorSlot) -> torch.Tensor:
    """A view of bytes, with a slot's type, shape and strides."""
    return data.view(getattr(torch, slot.dtype)).as_strided(slot.shape, slot.stride)


def create_arena(at_least_bytes: int, device: Device) -> tuple[Arena, int]:
    """A new arena, and a descriptor through which another process can map it."""
    size_bytes = (at_least_bytes // _GRANULE_BYTES + 1) * _GRANULE_BYTES
    file = _allocate_on_gpu(size_bytes) if device == "cuda" else sealed_memory(size_bytes)
    return Arena(file, size_bytes, device), file


def _allocate_on_gpu(size_bytes: int) -> int:
    shared_as = cuda.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
    properties = cuda.CUmemAllocationProp()
    properties.type = cuda.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.requestedHandleTypes = shared_as
    _locate_on_gpu(properties.location)
    handle = checked(cuda.cuMemCreate(size_bytes, properties, 0))
    try:
        return int(checked(cuda.cuMemExportToShareableHandle(handle, shared_as, 0)))
    finally:
        checked(cuda.cuMemRelease(handle))


def _locate_on_gpu(location: Any) -> None:
    location.type = cuda.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    location.id = 0


class _GpuMapping:
    """A mapping of shared GPU memory, which is unmapped when the object is collected."""

    def __init__(self, file: int, size_bytes: int) -> None:
        shared_as = cuda.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
        handle = checked(cuda.cuMemImportFromShareableHandle(file, shared_as))
        self.address = int(checked(cuda.cuMemAddressReserve(size_bytes, 0, 0, 0)))
        checked(cuda.cuMemMap(self.address, size_bytes, 0, handle, 0))
        checked(cuda.cuMemRelease(handle))
        access = cuda.CUmemAccessDesc()
        access.flags = cuda.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
        _locate_on_gpu(access.location)
        checked(cuda.cuMemSetAccess(self.address, size_bytes, [access], 1))
        weakref.finalize(self, _unmap, self.address, size_bytes)


def _unmap(address: int, size_bytes: int) -> None:
    cuda.cuMemUnmap(address, size_bytes)
    cuda.cuMemAddressFree(address, size_bytes)


class _GpuSpan:
    """One slot of a GPU mapping, in a form from which torch can make a tensor.

    torch keeps this object, and so the mapping, for as long as that tensor lives.
    """

    def __init__(self, mapping: _GpuMapping, slot: TensorSlot) -> None:
        self._mapping = mapping
        self.__cuda_array_interface__ = {
            "shape": (slot.size_bytes,),
            "typestr": "|u1",
            "data": (mapping.address + slot.offset, False),
            "version": 2,
        }
