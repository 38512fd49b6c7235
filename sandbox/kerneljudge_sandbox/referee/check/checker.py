"""Checking what the candidate has left after a deal."""

from dataclasses import dataclass

import torch

from kerneljudge_sandbox.ipc.candidate_messages import TensorSlot
from kerneljudge_sandbox.ipc.referee_messages import CheckFailed, CheckPassed
from kerneljudge_sandbox.referee.case_generator import CaseGenerator
from kerneljudge_sandbox.referee.check.compare import Comparison, compare
from kerneljudge_sandbox.referee.check.high_precision import reconsider
from kerneljudge_sandbox.referee.chunks import same_bytes
from kerneljudge_sandbox.referee.expected_call import ExpectedCall
from kerneljudge_sandbox.referee.input_variants import DESCRIPTIONS
from kerneljudge_sandbox.referee.shared_buffers import SharedBuffers
from kerneljudge_sandbox.referee.timing.outside_clock import Served


@dataclass
class _Played:
    hand: ExpectedCall
    outputs: list[torch.Tensor]
    comparisons: list[Comparison]


class Checker:
    """For one deal. Without a dealer it is the rehearsal's."""

    def __init__(self, hands: list[ExpectedCall], table: SharedBuffers, dealer: CaseGenerator | None) -> None:
        self.hands = hands
        self.served: list[Served] | None = None
        self.spot_check_us: list[float] | None = None
        self._table = table
        self._dealer = dealer
        self._played: list[_Played] = []

    def check(self, orders: list[list[list[int]]]) -> CheckPassed | CheckFailed:
        outputs = self._outputs(orders)
        if outputs is None or (self.spot_check_us is not None and len(self.spot_check_us) != len(self.hands)):
            message = "The submission's process did not make its calls as the outside clock requires."
            return CheckFailed(fault="rule_violation", message=message)
        if (changed := self._changed_input()) is not None:
            message = f"Input tensor {changed} was changed. Write the result to a new tensor."
            return CheckFailed(fault="rule_violation", message=message)
        self._played = [
            _Played(hand, actual, self._judge(hand, actual))
            for hand, actual in zip(self.hands, outputs, strict=True)
        ]
        return self._outcome()

    def reconsider(self) -> CheckPassed | CheckFailed:
        assert self._dealer is not None
        for played in [] if self._dealer.uses_checker else self._played:
            opinion = reconsider(self._dealer.reference, played.hand, played.outputs, played.comparisons)
            played.comparisons = opinion.comparisons
            self._dealer.constancy.only_noise |= opinion.only_noise
            if _complaint(played):
                break
        return self._outcome()

    def _judge(self, hand: ExpectedCall, actual: list[torch.Tensor]) -> list[Comparison]:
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

    def _outcome(self) -> CheckPassed | CheckFailed:
        for played in self._played:
            if complaint := _complaint(played):
                return CheckFailed(fault="wrong_answer", message=complaint)
        given = [c for played in self._played if played.hand.variant == "given" for c in played.comparisons]
        used = [comparison.tolerance_used for played in self._played for comparison in played.comparisons]
        constancy = self._dealer.constancy if self._dealer else None
        return CheckPassed(
            max_abs_error=max((comparison.max_abs_error for comparison in given), default=0),
            tolerance_used=None if self._dealer and self._dealer.uses_checker else min(max(used), 1),
            degenerate=bool(constancy and constancy.is_constant),
            changing_bytes=constancy.changing_bytes if constancy else 0,
            readings=[served.reading for served in self.served or []],
            spot_check_us=self.spot_check_us or [],
        )


def _complaint(played: _Played) -> str | None:
    for number, comparison in enumerate(played.comparisons):
        if comparison.complaint:
            which = f", in output {number}" if len(played.comparisons) > 1 else ""
            return f"With {DESCRIPTIONS[played.hand.variant]}{which}: {comparison.complaint}"
    return None


def _in_order(data: torch.Tensor, slot: TensorSlot, order: list[int]) -> torch.Tensor:
    as_it_lies = data.view(getattr(torch, slot.dtype)).view([slot.shape[dim] for dim in order])
    return as_it_lies.permute([order.index(dim) for dim in range(len(order))])
