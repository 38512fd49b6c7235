"""Checking what the candidate has left after a deal."""

from dataclasses import dataclass

import torch

from kerneljudge_sandbox.protocol import Slot
from kerneljudge_worker.referee.comparison import Comparison, compare
from kerneljudge_worker.referee.dealer import Dealer
from kerneljudge_worker.referee.elements import same_bytes
from kerneljudge_worker.referee.hands import Hand
from kerneljudge_worker.referee.outside_clock import Served
from kerneljudge_worker.referee.protocol import Passed, Rejected
from kerneljudge_worker.referee.second_opinion import reconsider
from kerneljudge_worker.referee.table import Table
from kerneljudge_worker.referee.variants import DESCRIPTIONS


@dataclass
class _Played:
    hand: Hand
    outputs: list[torch.Tensor]
    comparisons: list[Comparison]


class Checker:
    """For one deal. Without a dealer it is the rehearsal's."""

    def __init__(self, hands: list[Hand], table: Table, dealer: Dealer | None) -> None:
        self.hands = hands
        self.served: list[Served] | None = None
        self.heard_us: list[float] | None = None
        self._table = table
        self._dealer = dealer
        self._played: list[_Played] = []

    def check(self, orders: list[list[list[int]]]) -> Passed | Rejected:
        outputs = self._outputs(orders)
        if outputs is None or (self.heard_us is not None and len(self.heard_us) != len(self.hands)):
            message = "The submission's process did not make its calls as the outside clock requires."
            return Rejected(fault="rule_violation", message=message)
        if (changed := self._changed_input()) is not None:
            message = f"Input tensor {changed} was changed. Write the result to a new tensor."
            return Rejected(fault="rule_violation", message=message)
        self._played = [
            _Played(hand, actual, self._judge(hand, actual))
            for hand, actual in zip(self.hands, outputs, strict=True)
        ]
        return self._outcome()

    def reconsider(self) -> Passed | Rejected:
        assert self._dealer is not None
        for played in [] if self._dealer.uses_checker else self._played:
            opinion = reconsider(self._dealer.reference, played.hand, played.outputs, played.comparisons)
            played.comparisons = opinion.comparisons
            self._dealer.constancy.only_noise |= opinion.only_noise
            if _complaint(played):
                break
        return self._outcome()

    def _judge(self, hand: Hand, actual: list[torch.Tensor]) -> list[Comparison]:
        if self._dealer is None:
            return list(map(compare, actual, hand.expected, hand.tolerances))
        return self._dealer.judge(hand, actual)

    def _outputs(self, orders: list[list[list[int]]]) -> list[list[torch.Tensor]] | None:
        if self.served is None:
            return [[self._table.arena.tensor(slot) for slot in hand.call.outputs] for hand in self.hands]
        dimensions = [[list(range(len(slot.shape))) for slot in hand.call.outputs] for hand in self.hands]
        if len(self.served) != len(self.hands) or [list(map(sorted, call)) for call in orders] != dimensions:
            return None
        return [
            list(map(_in_order, served.outputs, hand.call.outputs, order))
            for served, hand, order in zip(self.served, self.hands, orders, strict=True)
        ]

    def _changed_input(self) -> int | None:
        if self._dealer is not None and self._dealer.terms.checks == "strict":
            for hand in self.hands:
                for number, (slot, data) in enumerate(zip(hand.call.inputs, hand.inputs, strict=True)):
                    if number not in hand.writable and not same_bytes(self._table.arena.bytes_of(slot), data):
                        return number
        return None

    def _outcome(self) -> Passed | Rejected:
        for played in self._played:
            if complaint := _complaint(played):
                return Rejected(fault="wrong_answer", message=complaint)
        given = [c for played in self._played if played.hand.style == "given" for c in played.comparisons]
        used = [comparison.tolerance_used for played in self._played for comparison in played.comparisons]
        constancy = self._dealer.constancy if self._dealer else None
        return Passed(
            max_abs_error=max((comparison.max_abs_error for comparison in given), default=0),
            tolerance_used=None if self._dealer and self._dealer.uses_checker else min(max(used), 1),
            degenerate=bool(constancy and constancy.is_constant),
            changing_bytes=constancy.changing_bytes if constancy else 0,
            readings=[served.reading for served in self.served or []],
            heard_us=self.heard_us or [],
        )


def _complaint(played: _Played) -> str | None:
    for number, comparison in enumerate(played.comparisons):
        if comparison.complaint:
            which = f", in output {number}" if len(played.comparisons) > 1 else ""
            return f"With {DESCRIPTIONS[played.hand.style]}{which}: {comparison.complaint}"
    return None


def _in_order(data: torch.Tensor, slot: Slot, order: list[int]) -> torch.Tensor:
    as_it_lies = data.view(getattr(torch, slot.dtype)).view([slot.shape[dim] for dim in order])
    return as_it_lies.permute([order.index(dim) for dim in range(len(order))])
