"""The memory that the referee shares with the candidate."""

import torch

from kerneljudge.results import Device
from kerneljudge_sandbox.arena import Arena, create_arena
from kerneljudge_sandbox.bell import BELL_BYTES, Bell
from kerneljudge_sandbox.linux import sealed_memory
from kerneljudge_sandbox.outbox import outbox_slots, segment_bytes
from kerneljudge_sandbox.protocol import Share, Slot
from kerneljudge_worker.referee.hands import UNWRITTEN, Hand, Layout


class Table:
    def __init__(self, device: Device) -> None:
        self._device = device
        self.arena: Arena
        self.outbox: Arena
        self.bell: Bell
        self._outbox_slots: dict[int, Slot] = {}
        self._shares: list[Share] = []
        self._files: list[int] = []

    def lay_hands(self, hands: list[Hand], layout: Layout, *, audited: bool) -> None:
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

    def lay_tensors(self, tensors: list[torch.Tensor]) -> list[Slot]:
        layout = Layout()
        dense = [tensor.to(self._device).contiguous() for tensor in tensors]
        slots = [layout.place(tensor) for tensor in dense]
        self._make_room(layout.used_bytes)
        for slot, tensor in zip(slots, dense, strict=True):
            self.arena.tensor(slot).copy_(tensor)
        return slots

    def in_outbox(self, hand: Hand) -> dict[int, Slot]:
        """The hand's large outputs, unless their sizes depend on the data and do not fit the outbox."""
        slots = outbox_slots(hand.call.outputs)
        return slots if slots == self._outbox_slots else {}

    def new_shares(self) -> list[Share]:
        shares, self._shares = self._shares, []
        return shares

    def new_files(self) -> list[int]:
        """The descriptors of those shares, which become the caller's."""
        files, self._files, self._shares = self._files, [], []
        return files

    def _make_room(self, size_bytes: int) -> None:
        if not hasattr(self, "arena") or self.arena.size_bytes < size_bytes:
            self.arena, file = create_arena(size_bytes, self._device)
            self._offer(Share(role="arena", size_bytes=self.arena.size_bytes), file)

    def _prepare_audit(self, hand: Hand) -> None:
        if not hasattr(self, "bell"):
            file = sealed_memory(BELL_BYTES)
            self.bell = Bell(file)
            self._offer(Share(role="bell", size_bytes=BELL_BYTES), file)
        if (slots := outbox_slots(hand.call.outputs)) and slots != self._outbox_slots:
            torch.cuda.empty_cache()  # The candidate's outputs are about to be there twice.
            self.outbox, file = create_arena(sum(map(segment_bytes, slots.values())), self._device)
            self._outbox_slots = slots
            self._offer(Share(role="outbox", size_bytes=self.outbox.size_bytes), file)

    def _offer(self, share: Share, file: int) -> None:
        self._shares.append(share)
        self._files.append(file)
