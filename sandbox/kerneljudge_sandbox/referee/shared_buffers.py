"""The memory that the referee shares with the candidate."""

import torch

from kerneljudge.models.results import Device
from kerneljudge_sandbox.confinement.linux import sealed_memory
from kerneljudge_sandbox.ipc.candidate_messages import SharedMemory, TensorSlot
from kerneljudge_sandbox.referee.expected_call import UNWRITTEN, ArenaLayout, ExpectedCall
from kerneljudge_sandbox.runtime.arena import Arena, create_arena
from kerneljudge_sandbox.runtime.output_pool import pool_slots, segment_bytes
from kerneljudge_sandbox.runtime.sync_flags import SYNC_FLAGS_BYTES, SyncFlags


class SharedBuffers:
    """The owner of the arena, the output pool's memory and the sync flags.

    Each is created when it is first needed, and the first two are replaced when they do not fit. A new region
    and its descriptor wait here until a reply takes them to the candidate.
    """

    def __init__(self, device: Device) -> None:
        self._device = device
        self.arena: Arena
        self.pool_memory: Arena
        self.sync_flags: SyncFlags
        self._pool_slots: dict[int, TensorSlot] = {}
        self._new_regions: list[SharedMemory] = []
        self._files: list[int] = []

    def place_calls(self, calls: list[ExpectedCall], layout: ArenaLayout, *, audited: bool) -> None:
        """Copy the calls' inputs into the arena, and mark their outputs as unwritten.

        The inputs of audited calls are held back until the outside clock runs.
        """
        self._ensure_arena(layout.used_bytes)
        for call in calls:
            for slot, data in zip(call.spec.inputs, call.inputs, strict=True):
                if not audited:
                    self.arena.bytes_of(slot).copy_(data)
            for slot in call.spec.outputs:
                self.arena.bytes_of(slot).fill_(UNWRITTEN)
        if audited:
            self._prepare_audit(calls[0])
        if hasattr(self, "sync_flags"):
            self.sync_flags.clear()

    def place_tensors(self, tensors: list[torch.Tensor]) -> list[TensorSlot]:
        """Copy the tensors into the arena, and return their slots."""
        layout = ArenaLayout()
        dense = [tensor.to(self._device).contiguous() for tensor in tensors]
        slots = [layout.place(tensor) for tensor in dense]
        self._ensure_arena(layout.used_bytes)
        for slot, tensor in zip(slots, dense, strict=True):
            self.arena.tensor(slot).copy_(tensor)
        return slots

    def slots_in_pool(self, call: ExpectedCall) -> dict[int, TensorSlot]:
        """The slots in the output pool of the call's large outputs.

        Empty if their sizes depend on the data, and differ from those that the pool was made for.
        """
        slots = pool_slots(call.spec.outputs)
        return slots if slots == self._pool_slots else {}

    def take_new_regions(self) -> list[SharedMemory]:
        """The regions that the candidate has not been told of yet."""
        regions, self._new_regions = self._new_regions, []
        return regions

    def take_new_files(self) -> list[int]:
        """The descriptors of those regions, which the caller must close."""
        files, self._files, self._new_regions = self._files, [], []
        return files

    def _ensure_arena(self, size_bytes: int) -> None:
        if not hasattr(self, "arena") or self.arena.size_bytes < size_bytes:
            self.arena, file = create_arena(size_bytes, self._device)
            self._add_region(SharedMemory(role="arena", size_bytes=self.arena.size_bytes), file)

    def _prepare_audit(self, call: ExpectedCall) -> None:
        if not hasattr(self, "sync_flags"):
            file = sealed_memory(SYNC_FLAGS_BYTES)
            self.sync_flags = SyncFlags(file)
            self._add_region(SharedMemory(role="sync_flags", size_bytes=SYNC_FLAGS_BYTES), file)
        if (slots := pool_slots(call.spec.outputs)) and slots != self._pool_slots:
            torch.cuda.empty_cache()  # The candidate's outputs are about to take twice their memory.
            self.pool_memory, file = create_arena(sum(map(segment_bytes, slots.values())), self._device)
            self._pool_slots = slots
            self._add_region(SharedMemory(role="output_pool", size_bytes=self.pool_memory.size_bytes), file)

    def _add_region(self, region: SharedMemory, file: int) -> None:
        self._new_regions.append(region)
        self._files.append(file)
