"""The arena: memory that the referee and a candidate both map, through which inputs and outputs pass.

The referee creates it and chooses every slot. It reads nothing from the arena but tensors' elements.
"""

import mmap
import weakref
from typing import Any

import torch

from kerneljudge.models.results import Device
from kerneljudge_sandbox.confinement.linux import sealed_memory
from kerneljudge_sandbox.ipc.call_spec import TensorSlot
from kerneljudge_sandbox.runtime.cuda_driver import checked, cuda

SHARED_AS_FILE = cuda.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
_GRANULE_BYTES = 2 << 20


class Arena:
    """One process's mapping of a shared region, on the GPU or in host memory."""

    def __init__(self, file: int, size_bytes: int, device: Device) -> None:
        """Map the arena behind a descriptor, which stays the caller's to close."""
        self.size_bytes = size_bytes
        self._device = device
        self._memory = GpuMapping(size_bytes) if device == "cuda" else mmap.mmap(file, size_bytes)
        if isinstance(self._memory, GpuMapping):
            self._memory.append(file, size_bytes)
        self.address = self.span(0, size_bytes).data_ptr()

    def span(self, offset: int, size_bytes: int) -> torch.Tensor:
        """Some of its bytes, as a tensor with a storage of its own, like one from torch's allocator."""
        if size_bytes == 0:
            return torch.empty(0, dtype=torch.uint8, device=self._device)
        if isinstance(self._memory, GpuMapping):
            return self._memory.span(offset, size_bytes)
        return torch.frombuffer(self._memory, dtype=torch.uint8, count=size_bytes, offset=offset)

    def holds(self, tensor: torch.Tensor) -> bool:
        """Whether the tensor is a view of the arena."""
        return 0 <= tensor.data_ptr() - self.address < self.size_bytes

    def tensor(self, slot: TensorSlot) -> torch.Tensor:
        """A view of a slot, with its type, shape and strides."""
        return as_tensor(self.span(slot.offset, slot.size_bytes), slot)


def as_tensor(data: torch.Tensor, slot: TensorSlot) -> torch.Tensor:
    """A view of bytes, with a slot's type, shape and strides."""
    return data.view(getattr(torch, slot.dtype)).as_strided(slot.shape, slot.stride)


def create_arena(at_least_bytes: int, device: Device) -> tuple[Arena, int]:
    """A new arena, and a descriptor through which another process can map it."""
    size_bytes = (at_least_bytes // _GRANULE_BYTES + 1) * _GRANULE_BYTES
    file = _allocate_on_gpu(size_bytes) if device == "cuda" else sealed_memory(size_bytes)
    return Arena(file, size_bytes, device), file


def _allocate_on_gpu(size_bytes: int) -> int:
    properties = cuda.CUmemAllocationProp()
    properties.type = cuda.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.requestedHandleTypes = SHARED_AS_FILE
    _locate_on_gpu(properties.location)
    handle = checked(cuda.cuMemCreate(size_bytes, properties, 0))
    try:
        return int(checked(cuda.cuMemExportToShareableHandle(handle, SHARED_AS_FILE, 0)))
    finally:
        checked(cuda.cuMemRelease(handle))


def _locate_on_gpu(location: Any) -> None:
    location.type = cuda.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    location.id = 0


class GpuMapping:
    """A range of addresses for shared GPU memory, which is unmapped when the object is collected."""

    def __init__(self, size_bytes: int) -> None:
        self.mapped_bytes = 0
        self._size_bytes = size_bytes
        self._address = int(checked(cuda.cuMemAddressReserve(size_bytes, 0, 0, 0)))
        self._blocks: list[tuple[int, int]] = []
        weakref.finalize(self, _unmap, self._blocks, self._address, size_bytes)

    def append(self, file: int, size_bytes: int) -> None:
        """Map the memory behind a descriptor, after all that is mapped so far."""
        if self.mapped_bytes + size_bytes > self._size_bytes:
            raise ValueError("the memory does not fit into its range of addresses")
        address = self._address + self.mapped_bytes
        handle = checked(cuda.cuMemImportFromShareableHandle(file, SHARED_AS_FILE))
        checked(cuda.cuMemMap(address, size_bytes, 0, handle, 0))
        checked(cuda.cuMemRelease(handle))
        self._blocks.append((address, size_bytes))
        access = cuda.CUmemAccessDesc()
        access.flags = cuda.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
        _locate_on_gpu(access.location)
        checked(cuda.cuMemSetAccess(address, size_bytes, [access], 1))
        self.mapped_bytes += size_bytes

    def span(self, offset: int, size_bytes: int) -> torch.Tensor:
        """A tensor of some of the mapped bytes."""
        return torch.as_tensor(_GpuSpan(self, self._address + offset, size_bytes), device="cuda")


def _unmap(blocks: list[tuple[int, int]], address: int, size_bytes: int) -> None:
    for block in blocks:
        cuda.cuMemUnmap(*block)
    cuda.cuMemAddressFree(address, size_bytes)


class _GpuSpan:
    """Part of a GPU mapping, in a form from which torch can make a tensor.

    torch keeps this object, and so the mapping, for as long as that tensor lives.
    """

    def __init__(self, mapping: GpuMapping, address: int, size_bytes: int) -> None:
        self._mapping = mapping
        self.__cuda_array_interface__ = {
            "shape": (size_bytes,),
            "typestr": "|u1",
            "data": (address, False),
            "version": 2,
        }
