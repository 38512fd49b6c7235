"""Sharing the memory that a submission's outputs lie in, so that the referee can read them where they are.

Copying an output to the referee can take as long as the kernel did, and a tampered harness could skip the
copy. With expandable segments, torch allocates all its memory in blocks that another process can map, a CUDA
graph's too. The candidate exports the blocks under its outputs, and the referee maps them one after another.
"""

from typing import NamedTuple

import torch

from kerneljudge_sandbox.ipc.candidate_messages import OutputBlocks
from kerneljudge_sandbox.ipc.channel import MAX_FILES, MessageWithFiles
from kerneljudge_sandbox.runtime.arena import SHARED_AS_FILE, GpuMapping
from kerneljudge_sandbox.runtime.cuda_driver import checked, cuda

_LARGE_OUTPUT_BYTES = 64 << 20  # torch's blocks have 20 MiB.


class _Block(NamedTuple):
    """One physical allocation, and where the candidate has it mapped."""

    address: int
    size_bytes: int
    handle: int


class OutputExporter:
    """The candidate's side, which knows where the referee has mapped each block."""

    def __init__(self) -> None:
        self.has_new_outputs = False
        """Whether an output was seen that the referee cannot read yet, and could after an export."""
        self._spans: set[tuple[int, int]] = set()
        """The start and end addresses of the blocks under each output that was seen."""
        self._exported: list[_Block] = []
        self._offsets: dict[tuple[_Block, ...], int] = {}
        self._large_outputs: dict[tuple[int, int, int], int | None] = {}
        """The offsets of large outputs, by address, size and how often torch had given memory back."""

    def offset_of(self, output: torch.Tensor) -> int | None:
        """A dense output's offset in the referee's mapping, or None if its memory is not exported.

        The clock may be running meanwhile. So the many blocks of a large output are looked up only once,
        unless torch may have replaced them.
        """
        start, size_bytes = output.data_ptr(), output.nbytes
        if size_bytes < _LARGE_OUTPUT_BYTES:
            return self._look_up(start, size_bytes)
        key = start, size_bytes, torch.cuda.memory_stats_as_nested_dict(0)["num_device_free"]
        if key not in self._large_outputs:
            self._large_outputs[key] = self._look_up(start, size_bytes)
        return self._large_outputs[key]

    def export(self, first: int) -> MessageWithFiles[OutputBlocks]:
        """As many blocks as a message can carry, from that index on. Index 0 starts a new mapping."""
        if first == 0:
            self._choose_blocks()
        blocks = self._exported[first : first + MAX_FILES]
        message = OutputBlocks(
            total_bytes=sum(block.size_bytes for block in self._exported),
            sizes_bytes=[block.size_bytes for block in blocks],
        )
        files = [checked(cuda.cuMemExportToShareableHandle(b.handle, SHARED_AS_FILE, 0)) for b in blocks]
        return MessageWithFiles(message, list(map(int, files)))

    def clear(self) -> None:
        """Forget all outputs, so that their memory can be freed."""
        for block in self._exported:
            checked(cuda.cuMemRelease(block.handle))
        self.has_new_outputs, self._spans, self._exported, self._offsets = False, set(), [], {}
        self._large_outputs = {}

    def _look_up(self, start: int, size_bytes: int) -> int | None:
        blocks = _blocks_under(start, start + size_bytes)
        if blocks in self._offsets:
            return self._offsets[blocks] + start - blocks[0].address
        if blocks:
            self._spans.add((blocks[0].address, blocks[-1].address + blocks[-1].size_bytes))
            self.has_new_outputs = True
        return None

    def _choose_blocks(self) -> None:
        spans, offset = sorted(self._spans), 0
        self.clear()
        for span in spans:
            blocks = _blocks_under(*span)
            if blocks and blocks not in self._offsets and all(map(_is_exportable, blocks)):
                # Otherwise a new block could get the handle of one that torch has freed.
                for block in blocks:
                    checked(cuda.cuMemRetainAllocationHandle(block.address))
                self._spans.add(span)
                self._exported += blocks
                self._offsets[blocks] = offset
                offset += sum(block.size_bytes for block in blocks)


def import_blocks(mapping: GpuMapping | None, received: MessageWithFiles[OutputBlocks]) -> GpuMapping | None:
    """The referee's side: append the blocks to the mapping, or to a new one if there is none."""
    for file, size_bytes in zip(received.files, received.message.sizes_bytes, strict=False):
        mapping = mapping or GpuMapping(received.message.total_bytes)
        mapping.append(file, size_bytes)
    return mapping


def _blocks_under(start: int, end: int) -> tuple[_Block, ...]:
    """The blocks that cover those addresses. Empty for other memory, such as `cudaMalloc`'s."""
    blocks = []
    while start < end:
        status, handle = cuda.cuMemRetainAllocationHandle(start)
        if status != cuda.CUresult.CUDA_SUCCESS:
            return ()
        checked(cuda.cuMemRelease(handle))
        _, address, size_bytes = cuda.cuMemGetAddressRange(start)
        blocks.append(_Block(int(address), size_bytes, int(handle)))
        start = int(address) + size_bytes
    return tuple(blocks)


def _is_exportable(block: _Block) -> bool:
    properties = checked(cuda.cuMemGetAllocationPropertiesFromHandle(block.handle))
    return bool(properties.requestedHandleTypes == SHARED_AS_FILE)
