"""Before a refusal on values: the reference again, more exactly, and with its own rounding error allowed."""

from dataclasses import dataclass

import torch

from kerneljudge_sandbox.referee.check.compare import Comparison, compare
from kerneljudge_sandbox.referee.check.tolerance import widened
from kerneljudge_sandbox.referee.chunks import Spread, chunks, real
from kerneljudge_sandbox.referee.expected_call import ExpectedCall, copies
from kerneljudge_sandbox.referee.reference import Exact, Reference

# Up to this share of the output's RMS, a difference between the two precisions is rounding.
_ROUNDING = 0.05
_ROUNDING_IF_RANDOM = 0.005  # Random numbers can differ with the precision too.
_NOISE = 0.1
# Another order of summation can be this much worse than the reference's.
_TIMES_LARGEST = 4
_TIMES_RMS = 64
_TIMES_LARGEST_IF_VARIED = 32  # Our inputs can make a problem far worse conditioned than its own do.


@dataclass(frozen=True)
class Opinion:
    comparisons: list[Comparison]
    only_noise: bool = False
    """Whether an output of the reference is nothing but its rounding error."""


def reconsider(
    reference: Reference, hand: ExpectedCall, actual: list[torch.Tensor], first: list[Comparison]
) -> Opinion:
    opinion = Opinion(first)
    for in_float64 in (False, True) if actual[0].is_cuda else (True,):
        if not any(comparison.complaint for comparison in opinion.comparisons):
            break
        exact = reference.run_exactly(
            hand.call, copies(hand.inputs, hand.call), hand.state, in_float64=in_float64
        )
        if exact is not None and [out.shape for out in exact.outputs] == [out.shape for out in hand.expected]:
            opinion = _against(exact, hand, actual, opinion)
    return opinion


def _against(exact: Exact, hand: ExpectedCall, actual: list[torch.Tensor], before: Opinion) -> Opinion:
    comparisons, only_noise = list(before.comparisons), before.only_noise
    for number, expected in enumerate(hand.expected):
        if comparisons[number].complaint:
            truth = exact.outputs[number].to(expected.dtype)
            slack, noise = _slack(expected, truth, given=hand.variant == "given", random=exact.is_random)
            tolerance = widened(hand.tolerances[number], slack or 0)
            second = compare(actual[number], truth, tolerance, also=expected)
            if slack is not None or not second.complaint:
                comparisons[number], only_noise = second, only_noise or noise
    return Opinion(comparisons, only_noise)


def _slack(
    expected: torch.Tensor, truth: torch.Tensor, *, given: bool, random: bool
) -> tuple[float | None, bool]:
    """None if the reference computes something else at this precision. Then whether it is only noise."""
    if not real(expected).is_floating_point():
        return 0, False
    error = Spread(a - b for a, b in zip(chunks(expected), chunks(truth), strict=True))
    size = Spread(chunks(truth)).rms
    is_rounding = error.rms <= (_ROUNDING_IF_RANDOM if random else _ROUNDING) * size
    if random and not is_rounding:
        return None, False
    if not given:
        return _TIMES_LARGEST_IF_VARIED * error.largest, False
    if is_rounding:
        return min(_TIMES_LARGEST * error.largest, _TIMES_RMS * error.rms), False
    if size <= _NOISE * error.rms:
        return _TIMES_LARGEST_IF_VARIED * error.largest, True
    return None, False
