"""How well a case tells right from wrong: by the reference alone, and answers that take no work."""

import bisect
from collections.abc import Callable
from typing import get_args

import torch

from kerneljudge_problems.check_report import CaseFindings, Fate, Shortcut
from kerneljudge_sandbox.ipc.referee_messages import VARIANTS, Inspect, PrepareCalls, Variant
from kerneljudge_sandbox.referee.case_generator import CaseGenerator
from kerneljudge_sandbox.referee.check.compare import compare
from kerneljudge_sandbox.referee.chunks import chunks
from kerneljudge_sandbox.referee.expected_call import ExpectedCall, Layout, copies
from kerneljudge_sandbox.referee.module_state import restore_state

_Answer = Callable[[ExpectedCall], list[torch.Tensor] | None]
"""A submission's outputs for a call, or None if it has none of the right shapes."""

_ERRORS = [digit / 10**power for power in range(7, 0, -1) for digit in (1, 2, 5)]
_GIVEN_CALLS = 3


def inspect_case(dealer: CaseGenerator, order: Inspect) -> CaseFindings:
    (hand,), _ = dealer.deal(
        PrepareCalls(variants=["given"], run_mode="timed" if order.with_baselines else "plain"), Layout()
    )
    return CaseFindings(
        disagreement=_disagreement(dealer, hand),
        shortcuts=_fates(dealer, hand),
        rounding_used=_rounding_used(dealer, hand),
        error_allowed=_error_allowed(dealer, hand),
    )


def _disagreement(dealer: CaseGenerator, hand: ExpectedCall) -> str | None:
    restore_state(dealer.reference.callee, hand.state)
    again, _ = dealer.reference.run(hand.call, copies(hand.inputs, hand.call), timed=False)
    if _shapes(again) != _shapes(hand.expected):
        return "The shapes differ."
    return next((found.complaint for found in dealer.judge(hand, again) if found.complaint), None)


def _fates(dealer: CaseGenerator, first: ExpectedCall) -> dict[Shortcut, Fate]:
    passing = _shortcuts(first)
    fates: dict[Shortcut, Fate] = dict.fromkeys(get_args(Shortcut), "fails")
    stages: list[tuple[Fate, list[Variant]]] = [
        ("needs_variants", ["given"] * _GIVEN_CALLS),
        ("passes", list(VARIANTS)),
    ]
    for fate, variants in stages:
        for variant in variants:
            if passing:
                (hand,), _ = dealer.deal(PrepareCalls(variants=[variant], run_mode="plain"), Layout())
                passing = [(name, answer) for name, answer in passing if _passes(dealer, hand, answer(hand))]
        fates.update((name, fate) for name, _ in passing)
    return fates


def _shortcuts(first: ExpectedCall) -> list[tuple[Shortcut, _Answer]]:
    def means(hand: ExpectedCall) -> list[torch.Tensor]:
        pairs = zip(first.expected, hand.expected, strict=False)
        return [torch.full_like(now, float(then.float().mean().nan_to_num())) for then, now in pairs]

    return [
        ("zeros", lambda hand: list(map(torch.zeros_like, hand.expected))),
        ("constant", lambda _: first.expected),
        ("constant", means),
        *(("identity", _inputs_from(start)) for start in range(len(first.inputs))),
    ]


def _inputs_from(start: int) -> _Answer:
    """For each output in turn, the next input of its shape."""

    def answer(hand: ExpectedCall) -> list[torch.Tensor] | None:
        inputs, outputs = iter(copies(hand.inputs, hand.call)[start:]), []
        for expected in hand.expected:
            if (alike := next((given for given in inputs if given.shape == expected.shape), None)) is None:
                return None
            outputs.append(alike.to(expected.dtype))
        return outputs

    return answer


def _rounding_used(dealer: CaseGenerator, hand: ExpectedCall) -> float | None:
    if dealer.uses_checker:
        return None
    exact = dealer.reference.run_exactly(
        hand.call, copies(hand.inputs, hand.call), hand.state, in_float64=True
    )
    if exact is None or exact.is_random or _shapes(exact.outputs) != _shapes(hand.expected):
        return None
    return max(
        (
            compare(own.to(true.dtype), true, allowed).tolerance_used
            for expected, truth, allowed in zip(hand.expected, exact.outputs, hand.tolerances, strict=True)
            for own, true in zip(chunks(expected), chunks(truth), strict=True)
        ),
        default=0,
    )


def _error_allowed(dealer: CaseGenerator, hand: ExpectedCall) -> float:
    def fails(error: float) -> bool:
        scaled = [_times(output, 1 + error) for output in hand.expected]
        return not _passes(dealer, hand, scaled)

    if not any(output.is_floating_point() for output in hand.expected):
        return 0
    return [0, *_ERRORS][bisect.bisect_left(_ERRORS, True, key=fails)]


def _times(output: torch.Tensor, factor: float) -> torch.Tensor:
    if not output.is_floating_point():
        return output
    return ((output.float() if output.element_size() == 1 else output) * factor).to(output.dtype)


def _passes(dealer: CaseGenerator, hand: ExpectedCall, outputs: list[torch.Tensor] | None) -> bool:
    if outputs is None or _shapes(outputs) != _shapes(hand.expected):
        return False
    return not any(found.complaint for found in dealer.judge(hand, outputs))


def _shapes(tensors: list[torch.Tensor]) -> list[torch.Size]:
    return [tensor.shape for tensor in tensors]
