"""The memory that the referee shares with the candidate."""

import torch

from kerneljudge.models.results import Device
from kerneljudge_sandbox.confinement.linux import sealed_memory
from kerneljudge_sandbox.ipc.candidate_messages import SharedMemory, TensorSlot
from kerneljudge_sandbox.referee.expected_call import UNWRITTEN, ExpectedCall, Layout
from kerneljudge_sandbox.runtime.arena import Arena, create_arena
from kerneljudge_sandbox.runtime.output_pool import outbox_slots, segment_bytes
from kerneljudge_sandbox.runtime.sync_flags import SYNC_FLAGS_BYTES, SyncFlags


class SharedBuffers:
    def __init__(self, device: Device) -> None:
        self._device = device
        self.arena: Arena
        self.outbox: Arena
        self.bell: SyncFlags
        self._outbox_slots: dict[int, TensorSlot] = {}
        self._shares: list[SharedMemory] = []
        self._files: list[int] = []

    def lay_hands(self, hands: list[ExpectedCall], layout: Layout, *, audited: bool) -> None:
        """An audit's inputs are kept back until its clock runs."""
        self._make_room(layout.used_bytes)
        for hand in hands:
            for slot, data in zip(hand.call.inputs, hand.inputs, strict=True):
                if not audited:
                    self.arena.bytes_of(slot).copy_(data)
            for slot in hand.call.outputs:
                self.arena.bytes_of(slot).fill_(UNWRITTEN)
        if audited:
            self._prepare_audit(hands[0])
        if hasattr(self, "bell"):
            self.bell.silence()

    def lay_tensors(self, tensors: list[torch.Tensor]) -> list[TensorSlot]:
        layout = Layout()
        dense = [tensor.to(self._device).contiguous() for tensor in tensors]
        slots = [layout.place(tensor) for tensor in dense]
        self._make_room(layout.used_bytes)
        for slot, tensor in zip(slots, dense, strict=True):
            self.arena.tensor(slot).copy_(tensor)
        return slots

    def in_outbox(self, hand: ExpectedCall) -> dict[int, TensorSlot]:
        """The hand's large outputs, unless their sizes depend on the data and do not fit the outbox."""
        slots = outbox_slots(hand.call.outputs)
        return slots if slots == self._outbox_slots else {}

    def new_shares(self) -> list[SharedMemory]:
        shares, self._shares = self._shares, []
        return shares

    def new_files(self) -> list[int]:
        """The descriptors of those shares, which become the caller's."""
        files, self._files, self._shares = self._files, [], []
        return files

    def _make_room(self, size_bytes: int) -> None:
        if not hasattr(self, "arena") or self.arena.size_bytes < size_bytes:
            self.arena, file = create_arena(size_bytes, self._device)
            self._offer(SharedMemory(role="arena", size_bytes=self.arena.size_bytes), file)

    def _prepare_audit(self, hand: ExpectedCall) -> None:
        if not hasattr(self, "bell"):
            file = sealed_memory(SYNC_FLAGS_BYTES)
            self.bell = SyncFlags(file)
            self._offer(SharedMemory(role="bell", size_bytes=SYNC_FLAGS_BYTES), file)
        if (slots := outbox_slots(hand.call.outputs)) and slots != self._outbox_slots:
            torch.cuda.empty_cache()  # The candidate's outputs are about to be there twice.
            self.outbox, file = create_arena(sum(map(segment_bytes, slots.values())), self._device)
            self._outbox_slots = slots
            self._offer(SharedMemory(role="outbox", size_bytes=self.outbox.size_bytes), file)

    def _offer(self, share: SharedMemory, file: int) -> None:
        self._shares.append(share)
        self._files.append(file)
