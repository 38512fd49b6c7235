"""The reference's answer at higher precision, which also shows how large its own rounding error is."""

import math

import torch

from kerneljudge_sandbox.referee.check.compare import error_blocks
from kerneljudge_sandbox.referee.check.tolerance import OutputTolerance
from kerneljudge_sandbox.referee.chunks import ValueStats, chunks, real, sample

# Up to this share of the output's RMS, a difference between the two precisions is rounding.
_ROUNDING = 0.05
_ROUNDING_IF_RANDOM = 0.005  # Random numbers can differ with the precision too.
_NOISE = 0.1
_SAMPLE = 4096
# Another order of summation can be this much worse than the reference's.
_TIMES_RMS = 6
_TIMES_LOWER_QUARTILE = 16
_TIMES_LARGEST = 32


def nearer_answer(actual: torch.Tensor, expected: torch.Tensor, precise: torch.Tensor) -> torch.Tensor:
    """For each element, whichever of the reference's two answers is nearer to the submission's."""
    nearer = torch.empty_like(expected, memory_format=torch.contiguous_format)
    flat, start = real(nearer).view(-1), 0
    for got, first, second in zip(chunks(actual), chunks(expected), chunks(precise), strict=True):
        is_second = got == second
        if got.is_floating_point():
            is_second |= (got - second).abs() < (got - first).abs()
            is_second |= got.isnan() & second.isnan()
            is_second |= got.isfinite() & second.isfinite() & ~first.isfinite()
        flat[start : start + len(got)] = second.where(is_second, first)
        start += len(got)
    return nearer


def is_only_noise(expected: torch.Tensor, precise: torch.Tensor) -> bool:
    """Whether the reference's output is nothing but its rounding error, around an answer of zero."""
    if not real(expected).is_floating_point():
        return False
    error = _difference(expected, precise).rms
    return error > 0 and ValueStats(chunks(precise)).rms <= _NOISE * error


def allow_for_rounding(
    tolerance: OutputTolerance, expected: torch.Tensor, precise: torch.Tensor, *, given: bool, random: bool
) -> OutputTolerance:
    """The tolerance, widened for the reference's own rounding error.

    `given` says that the inputs are the problem's own, and `random` that the reference drew random numbers.
    """
    if not real(expected).is_floating_point():
        return tolerance
    error, size = _difference(expected, precise), ValueStats(chunks(precise)).rms
    if random and error.rms > _ROUNDING_IF_RANDOM * size:
        return tolerance
    if is_only_noise(expected, precise):
        return tolerance.widened(atol=_TIMES_LARGEST * error.largest)
    if not given:  # Our inputs can make a problem far worse conditioned than its own do.
        largest = _own_errors(tolerance, expected, precise, math.inf).largest
        return tolerance.widened(factor=_TIMES_LARGEST * largest / tolerance.limits.worst)
    if not tolerance.is_default:
        return tolerance
    # An error that most elements have, whatever their size, is added. The rest follows the local scale.
    differences = (sample(expected, _SAMPLE).double() - sample(precise, _SAMPLE).double()).abs().cpu()
    common = float(differences.nan_to_num(0, 0, 0).quantile(0.25))
    if common > _ROUNDING * size:  # The reference computes something else at the higher precision.
        return tolerance
    tolerance = tolerance.widened(atol=_TIMES_LOWER_QUARTILE * common)
    largest_share = _ROUNDING / tolerance.scale_tol  # A larger difference is another choice, as at a tie.
    return tolerance.widened(factor=_TIMES_RMS * _own_errors(tolerance, expected, precise, largest_share).rms)


def _difference(expected: torch.Tensor, precise: torch.Tensor) -> ValueStats:
    return ValueStats(a - b for a, b in zip(chunks(expected), chunks(precise), strict=True))


def _own_errors(
    tolerance: OutputTolerance, expected: torch.Tensor, precise: torch.Tensor, largest_share: float
) -> ValueStats:
    """The reference's errors as shares of the tolerance, with those above `largest_share` taken for zero."""
    return ValueStats(
        wanted.new_zeros(wanted.numel())
        if shares is None
        else shares.where(shares.abs() < largest_share, 0).view(-1)
        for _, wanted, shares, _ in error_blocks(expected, precise, tolerance)
    )
