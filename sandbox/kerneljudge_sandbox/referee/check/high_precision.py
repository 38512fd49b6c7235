"""The high-precision re-check, which is made before a submission is refused for its values.

The reference runs again more precisely, and the tolerance is widened by the reference's own rounding error.
"""

from dataclasses import dataclass

import torch

from kerneljudge_sandbox.referee.check.compare import Comparison, compare
from kerneljudge_sandbox.referee.check.tolerance import widened
from kerneljudge_sandbox.referee.chunks import ValueStats, chunks, real
from kerneljudge_sandbox.referee.expected_call import ExpectedCall
from kerneljudge_sandbox.referee.reference import PreciseOutputs, Reference

# Up to this share of the output's RMS, a difference between the two precisions is rounding.
_ROUNDING = 0.05
_ROUNDING_IF_RANDOM = 0.005  # Random numbers can differ with the precision too.
_NOISE = 0.1
# Another order of summation can be this much worse than the reference's.
_TIMES_LARGEST = 4
_TIMES_RMS = 64
_TIMES_LARGEST_IF_VARIED = 32  # Our inputs can make a problem far worse conditioned than its own do.


@dataclass(frozen=True)
class Recheck:
    """The result of the re-check of one call."""

    comparisons: list[Comparison]
    only_noise: bool = False
    """Whether an output of the reference is nothing but its rounding error."""


def recheck_at_high_precision(
    reference: Reference, call: ExpectedCall, actual: list[torch.Tensor], first: list[Comparison]
) -> Recheck:
    """Compare again the outputs that failed in `first`. On a GPU it tries without TF32, and then in fp64."""
    recheck = Recheck(first)
    for in_float64 in (False, True) if actual[0].is_cuda else (True,):
        if not any(comparison.mismatch for comparison in recheck.comparisons):
            break
        precise = reference.run_precisely(call.spec, call.copy_inputs(), call.state, in_float64=in_float64)
        if precise is not None and [out.shape for out in precise.outputs] == [
            out.shape for out in call.expected
        ]:
            recheck = _compare_with(precise, call, actual, recheck)
    return recheck


def _compare_with(
    precise: PreciseOutputs, call: ExpectedCall, actual: list[torch.Tensor], before: Recheck
) -> Recheck:
    comparisons, only_noise = list(before.comparisons), before.only_noise
    for number, expected in enumerate(call.expected):
        if comparisons[number].mismatch:
            truth = precise.outputs[number].to(expected.dtype)
            slack, noise = _slack(expected, truth, given=call.variant == "given", random=precise.is_random)
            tolerance = widened(call.tolerances[number], slack or 0)
            second = compare(actual[number], truth, tolerance, also=expected)
            if slack is not None or not second.mismatch:
                comparisons[number], only_noise = second, only_noise or noise
    return Recheck(comparisons, only_noise)


def _slack(
    expected: torch.Tensor, truth: torch.Tensor, *, given: bool, random: bool
) -> tuple[float | None, bool]:
    """How much to widen the tolerance, and whether the reference's output is only rounding noise.

    The first is None if the reference computes something else at the higher precision.
    """
    if not real(expected).is_floating_point():
        return 0, False
    error = ValueStats(a - b for a, b in zip(chunks(expected), chunks(truth), strict=True))
    size = ValueStats(chunks(truth)).rms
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
