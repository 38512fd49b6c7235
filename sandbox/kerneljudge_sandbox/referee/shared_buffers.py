"""The memory that the referee shares with the candidate."""

import os
from collections import deque

import torch

from kerneljudge.models.results import Device
from kerneljudge_sandbox.ipc.call_spec import TensorSlot
from kerneljudge_sandbox.ipc.candidate_messages import SHARED_OUTPUTS_START, OutputBlocks
from kerneljudge_sandbox.ipc.channel import MessageWithFiles, close_files
from kerneljudge_sandbox.referee.chunks import same_bytes
from kerneljudge_sandbox.referee.expected_call import ArenaLayout, ExpectedCall
from kerneljudge_sandbox.runtime.arena import Arena, GpuMapping, create_arena
from kerneljudge_sandbox.runtime.cuda_driver import synchronise
from kerneljudge_sandbox.runtime.guarded_memory import GUARD_BYTES, NAN_BYTE
from kerneljudge_sandbox.runtime.output_sharing import import_blocks

# An arena of this size is kept between evaluations, since making one on a GPU waits for the driver.
_LEAST_GPU_ARENA_BYTES = 63 << 20
_LEAST_HOST_ARENA_BYTES = 1 << 20


class SharedBuffers:
    """The owner of the arena, and of the referee's mapping of the candidate's outputs.

    The arena is created when it is first needed, and replaced when it is too small. A new one's descriptor
    waits here until a reply takes it to the candidate.
    """

    def __init__(self, device: Device) -> None:
        self._device = device
        self.arena: Arena
        self._least_bytes = _LEAST_GPU_ARENA_BYTES if device == "cuda" else _LEAST_HOST_ARENA_BYTES
        self._is_least = self._is_new = False
        """Whether the arena has the size that all start with, and whether the candidate has yet to get it."""
        self._arena_file: list[int] = []
        self._files: list[int] = []
        self._usual_arena: Arena | None = None
        """The arena that is set aside while `arena` is a temporary one."""
        self._outputs: GpuMapping | None
        self._latest_outputs: deque[tuple[list[TensorSlot], list[int]]] = deque(maxlen=2)
        """The slots and positions of the outputs, in the latest timed calls."""
        self.unmap_outputs()

    @property
    def new_arena_bytes(self) -> int | None:
        """The size of the arena, if the candidate has not been told of it yet."""
        return self.arena.size_bytes if self._files and not self._usual_arena else None

    @property
    def temporary_arena_bytes(self) -> int | None:
        """The size of the arena, if it is a temporary one."""
        return self.arena.size_bytes if self._usual_arena else None

    def take_new_files(self) -> list[int]:
        """The descriptor of that arena, if any, which the caller must close."""
        files, self._files = self._files, []
        return files

    def make_room(self, size_bytes: int) -> None:
        """Make sure that the arena has at least that size."""
        if not hasattr(self, "arena") or self.arena.size_bytes < size_bytes:
            arena, file = create_arena(max(size_bytes, self._least_bytes), self._device)
            close_files(self._arena_file)
            self._use(arena)
            self._arena_file, self._is_least, self._is_new = [file], size_bytes <= self._least_bytes, True
        if self._is_new:
            self._files, self._is_new = [os.dup(*self._arena_file)], False

    def _use(self, arena: Arena) -> None:
        self.arena, self._whole_arena = arena, arena.span(0, arena.size_bytes)

    def reset(self) -> None:
        """Leave nothing of this evaluation for the next candidate to see, not even the size of an arena."""
        self.unmap_outputs()
        self.free_temporary_arena()
        if self._is_least:
            self._whole_arena.zero_()
            self._is_new = True
        elif self._arena_file:
            os.close(self._arena_file.pop())
            del self.arena, self._whole_arena

    def move(self, call: ExpectedCall) -> ExpectedCall:
        """Fill the arena with zeros, and return the call with slots that overlap none of its usual ones.

        They are at the arena's end if the call fits twice, and else in a temporary arena. Later calls are
        at the usual addresses again, where a cache that is keyed by address alone fails.
        """
        self._whole_arena.zero_()
        if 2 * call.arena_bytes <= self.arena.size_bytes:
            return call.moved(self.arena.size_bytes - call.arena_bytes)
        temporary, file = create_arena(call.arena_bytes, self._device)
        self._usual_arena, self._files = self.arena, [file]
        self._use(temporary)
        return call

    def free_temporary_arena(self) -> None:
        """Go back to the usual arena, if a moved call has had one of its own."""
        if self._usual_arena:
            synchronise(self._device)  # No kernel may be reading it when it is unmapped.
            self._use(self._usual_arena)
            self._usual_arena = None

    def place_inputs(self, call: ExpectedCall) -> list[torch.Tensor]:
        """Copy a call's inputs into the arena and return them, and mark its outputs as unwritten."""
        self.make_room(call.arena_bytes)
        for slot, data in zip(call.spec.inputs, call.inputs, strict=True):
            self.bytes_at(slot.offset, slot.size_bytes).copy_(data)
        for slot in call.spec.outputs:
            self.bytes_at(slot.offset, slot.size_bytes).fill_(NAN_BYTE)
        return list(map(self.arena.tensor, call.spec.inputs))

    def place_tensors(self, tensors: list[torch.Tensor]) -> list[TensorSlot]:
        """Copy the tensors into the arena, and return their slots."""
        layout = ArenaLayout()
        dense = [tensor.to(self._device).contiguous() for tensor in tensors]
        slots = [layout.place(tensor) for tensor in dense]
        self.make_room(layout.used_bytes)
        for slot, tensor in zip(slots, dense, strict=True):
            self.arena.tensor(slot).copy_(tensor)
        return slots

    def changed_input(self, call: ExpectedCall) -> int | None:
        """The index of an input that differs in the arena from the call's and may not, if there is one."""
        for number, (slot, data) in enumerate(zip(call.spec.inputs, call.inputs, strict=True)):
            if number not in call.writable and not same_bytes(self.bytes_at(slot.offset, len(data)), data):
                return number
        return None

    def guard_inputs(self, call: ExpectedCall, poison: int) -> None:
        """Fill the guard bands on both sides of each of the call's inputs with that byte."""
        for band in self._guard_bands(call):
            band.fill_(poison)

    def overrun_input(self, call: ExpectedCall, poison: int) -> int | None:
        """The index of an input whose guard bands no longer hold that byte, if there is one."""
        if not call.inputs:
            return None
        changed = (torch.stack(self._guard_bands(call)).cpu().numpy() != poison).any(1)
        return int(changed.argmax()) // 2 if changed.any() else None

    def _guard_bands(self, call: ExpectedCall) -> list[torch.Tensor]:
        return [
            self.bytes_at(start, GUARD_BYTES)
            for slot in call.spec.inputs
            for start in (slot.offset - GUARD_BYTES, slot.offset + slot.size_bytes)
        ]

    def map_outputs(self, received: MessageWithFiles[OutputBlocks]) -> None:
        """Add blocks of the candidate's memory to the mapping of its outputs."""
        self._outputs = import_blocks(self._outputs, received)
        if self._outputs is not None:
            self._whole_outputs = self._outputs.span(0, self._outputs.mapped_bytes)

    def unmap_outputs(self) -> None:
        self._outputs = None
        self._whole_outputs = torch.empty(0, dtype=torch.uint8, device=self._device)
        self._latest_outputs.clear()

    def record_positions(self, slots: list[TensorSlot], positions: list[int]) -> None:
        """Remember where a timed call's outputs were."""
        self._latest_outputs.append((slots, positions))

    def expected_positions(self, slots: list[TensorSlot]) -> list[int]:
        """Where the next timed call's outputs will probably be when it finishes, or else an empty list.

        An output at its slot's own offset is copied there, which may be after the call has finished.
        """
        latest = self._latest_outputs
        positions = latest[-1][1] if latest else []
        have_stayed = all(earlier == (slots, positions) for earlier in latest)
        are_copied = any(position == slot.offset for position, slot in zip(positions, slots, strict=False))
        return positions if have_stayed and not are_copied else []

    def bytes_at(self, position: int, size_bytes: int) -> torch.Tensor:
        """A view of the bytes at a position in shared memory. It is shorter if they are not all mapped."""
        whole, start = self._whole_arena, position
        if position >= SHARED_OUTPUTS_START:
            whole, start = self._whole_outputs, min(position - SHARED_OUTPUTS_START, len(self._whole_outputs))
        return whole[start : start + size_bytes]
