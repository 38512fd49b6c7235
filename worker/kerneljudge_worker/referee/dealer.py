"""Dealing inputs to the candidate through the arena, and checking what it leaves there."""

import hmac
import itertools
from dataclasses import dataclass

import torch

from kerneljudge.results import Parameters
from kerneljudge_problems import Tolerance
from kerneljudge_sandbox.arena import Arena, as_tensor, create_arena
from kerneljudge_sandbox.protocol import Call, Run, Slot
from kerneljudge_sandbox.timers import open_timer
from kerneljudge_sandbox.values import dtype_name, unpack
from kerneljudge_worker.referee.comparison import (
    Comparison,
    compare,
    flat_tolerance,
    same_bytes,
    scaled_tolerance,
)
from kerneljudge_worker.referee.protocol import CaseBegun, Deal, Dealt, Open, Passed, Rejected
from kerneljudge_worker.referee.reference import Reference

_ALIGNMENT_BYTES = 512  # As torch's allocator aligns tensors on a GPU.
_UNWRITTEN = 0xFF  # NaN in the usual floating-point types.


@dataclass(frozen=True)
class _Hand:
    """One call, with the referee's private copies of its inputs and of the right outputs."""

    call: Call
    inputs: list[torch.Tensor]
    """As bytes."""
    expected: list[torch.Tensor]
    writable: set[int]
    """The inputs that the reference changes too."""
    baselines_us: dict[str, float]


class _Layout:
    """Places tensors one after another."""

    def __init__(self) -> None:
        self.used_bytes = 0

    def place(self, tensor: torch.Tensor) -> Slot:
        last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
        slot = Slot(
            offset=self.used_bytes,
            size_bytes=(last + 1) * tensor.element_size() if tensor.numel() else 0,
            dtype=dtype_name(tensor.dtype),
            shape=list(tensor.shape),
            stride=list(tensor.stride()),
        )
        self.used_bytes += (slot.size_bytes // _ALIGNMENT_BYTES + 1) * _ALIGNMENT_BYTES
        return slot


class Dealer:
    def __init__(self, terms: Open) -> None:
        self._terms = terms
        self._timer = open_timer(terms.device)
        self._reference = Reference(terms.source, terms.problem, terms.device, self._timer)
        self._draws = itertools.count()
        self._arena: Arena | None = None
        self._hands: list[_Hand] = []

    def begin_case(self, parameters: Parameters) -> CaseBegun:
        return CaseBegun(
            constructor=self._reference.begin_case(parameters, self._next_seed()),
            flops=self._reference.figure("flops"),
            bytes_moved=self._reference.figure("bytes_moved"),
        )

    def deal(self, deal: Deal) -> tuple[Dealt, list[int]]:
        """Also returns the arena's descriptor, if a larger one was needed."""
        self._hands.clear()  # Frees the last round's tensors before more are drawn.
        layout, files = _Layout(), []
        self._hands = [self._draw_hand(layout, deal) for _ in range(deal.calls)]
        if self._arena is None or self._arena.size_bytes < layout.used_bytes:
            self._arena, file = create_arena(layout.used_bytes, self._terms.device)
            files.append(file)
        for hand in self._hands:
            for slot, data in zip(hand.call.inputs, hand.inputs, strict=True):
                self._arena.bytes_of(slot).copy_(data)
            for slot in hand.call.outputs:
                self._arena.bytes_of(slot).fill_(_UNWRITTEN)
        self._timer.synchronise()
        run = Run(arena_bytes=self._arena.size_bytes, calls=[hand.call for hand in self._hands])
        times = {name: [h.baselines_us[name] for h in self._hands] for name in self._hands[0].baselines_us}
        return Dealt(run=run, used_bytes=layout.used_bytes, baselines_us=times), files

    def check(self) -> Passed | Rejected:
        max_error = 0.0
        for hand in self._hands:
            if (changed := self._changed_input(hand)) is not None:
                message = f"Input tensor {changed} was changed. Write the result to a new tensor."
                return Rejected(fault="rule_violation", message=message)
            comparisons = self._compare_outputs(hand)
            for number, comparison in enumerate(comparisons):
                if comparison.complaint:
                    which = f"Output {number}: " if len(comparisons) > 1 else ""
                    return Rejected(fault="wrong_answer", message=which + comparison.complaint)
                max_error = max(max_error, comparison.max_abs_error)
        return Passed(max_abs_error=max_error)

    def _draw_hand(self, layout: _Layout, deal: Deal) -> _Hand:
        arguments, tensors = self._reference.draw(self._next_seed())
        slots = [layout.place(tensor) for tensor in tensors]
        # Cloned, since a problem may hand out the same storage again or fill it anew.
        inputs = [_bytes_of(tensor, slot).clone() for tensor, slot in zip(tensors, slots, strict=True)]
        del tensors
        call = Call(arguments=arguments, inputs=slots, outputs=[], seed=self._next_seed())
        copies = _copies(inputs, call)
        versions = [copy._version for copy in copies]
        outputs, reference_us = self._reference.run(unpack(arguments, copies), call.seed)
        writable = {number for number, copy in enumerate(copies) if copy._version != versions[number]}
        expected = [output.clone(memory_format=torch.contiguous_format) for output in outputs]
        del copies, outputs
        named_us = self._reference.time_baselines(lambda: _arguments(inputs, call)) if deal.timed else {}
        call = call.model_copy(update={"outputs": [layout.place(tensor) for tensor in expected]})
        return _Hand(call, inputs, expected, writable, named_us or {"reference": reference_us})

    def _changed_input(self, hand: _Hand) -> int | None:
        assert self._arena is not None
        if self._terms.checks == "strict":
            for number, (slot, data) in enumerate(zip(hand.call.inputs, hand.inputs, strict=True)):
                if number not in hand.writable and not same_bytes(self._arena.bytes_of(slot), data):
                    return number
        return None

    def _compare_outputs(self, hand: _Hand) -> list[Comparison]:
        first = self._compare(hand, hand.expected)
        if (
            not any(c.complaint for c in first)
            or self._terms.device == "cpu"
            or self._terms.checks != "strict"
        ):
            return first
        # cuDNN rounds fp32 to TF32 by default. A kernel that does not is more exact, not wrong.
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            exact, _ = self._reference.run(_arguments(hand.inputs, hand.call), hand.call.seed)
        if [output.shape for output in exact] != [output.shape for output in hand.expected]:
            return first
        second = self._compare(hand, exact)
        return [b if a.complaint and not b.complaint else a for a, b in zip(first, second, strict=True)]

    def _compare(self, hand: _Hand, expected: list[torch.Tensor]) -> list[Comparison]:
        assert self._arena is not None
        return [
            compare(self._arena.tensor(slot), wanted, self._tolerance(wanted))
            for slot, wanted in zip(hand.call.outputs, expected, strict=True)
        ]

    def _tolerance(self, expected: torch.Tensor) -> Tolerance:
        if self._terms.checks == "kernelbench":
            return flat_tolerance(expected)
        return self._terms.problem.tolerance or scaled_tolerance(expected)

    def _next_seed(self) -> int:
        """Keyed hashes of a counter: those that the candidate is told say nothing about the others."""
        digest = hmac.digest(self._terms.seed.encode(), str(next(self._draws)).encode(), "sha256")
        return int.from_bytes(digest[:8]) >> 1


def _bytes_of(tensor: torch.Tensor, slot: Slot) -> torch.Tensor:
    return tensor.as_strided([slot.size_bytes // tensor.element_size()], [1]).view(torch.uint8)


def _copies(inputs: list[torch.Tensor], call: Call) -> list[torch.Tensor]:
    return [as_tensor(data.clone(), slot) for data, slot in zip(inputs, call.inputs, strict=True)]


def _arguments(inputs: list[torch.Tensor], call: Call) -> list[object]:
    return list(unpack(call.arguments, _copies(inputs, call)))
