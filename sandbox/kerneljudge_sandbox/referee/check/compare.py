"""The comparison of every element of an output with the reference's."""

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from kerneljudge_problems import Tolerance
from kerneljudge_sandbox.referee.check.mismatch_report import MismatchReport
from kerneljudge_sandbox.referee.chunks import chunks, real

_CLEARLY_WITHIN = 0.99  # A share of the tolerance. Nearer to the edge, rounding could decide.


@dataclass(frozen=True)
class Comparison:
    """The result of comparing one output."""

    max_abs_error: float
    """The largest error among the elements that are finite on both sides."""
    tolerance_used: float
    """The largest share of its tolerance that an element used."""
    mismatch: str | None
    """A description of what is wrong, or None if every element is within the tolerance."""


def compare(
    actual: torch.Tensor, expected: torch.Tensor, tolerance: Tolerance, also: torch.Tensor | None = None
) -> Comparison:
    """Compare an output with the expected one.

    Integers and booleans must be equal. NaN and infinities must be where the reference has them. An element
    that matches the same element of `also` passes too.
    """
    exact = not real(expected).is_floating_point()
    report, max_error, used = MismatchReport(real(expected).shape), 0.0, 0.0
    others: Iterator[torch.Tensor] = iter(()) if also is None else chunks(also)
    for got, wanted in zip(chunks(actual), chunks(expected), strict=True):
        other = next(others, None)
        error = got.double() - wanted.double() if exact else got - wanted
        if (largest := _largest(error)) == 0 and not exact:
            report.skip(len(got))
            continue
        share = error.new_zeros(1) if exact else error / _allowed(wanted, tolerance)
        share_used, wrong = _largest(share), None
        if exact or not share_used < _CLEARLY_WITHIN:  # A NaN or an infinity on either side comes here too.
            largest, share_used = _largest(error.nan_to_num(0, 0, 0)), _largest(share.nan_to_num(0, 0, 0))
            wrong = ~_close(got, wanted, tolerance)
            if other is not None:
                wrong &= ~_close(got, other, tolerance)
        max_error, used = max(max_error, largest), max(used, share_used)
        if wrong is None or not wrong.any():
            report.skip(len(got))
        else:
            report.add(got, wanted, error.abs().nan_to_num(math.inf, math.inf), wrong)
    rule = "" if exact else f" by more than atol {tolerance.atol:.3g} + rtol {tolerance.rtol:.3g}"
    return Comparison(min(max_error, sys.float_info.max), used, report.describe(rule))


def count_wrong(actual: torch.Tensor, expected: torch.Tensor, tolerance: Tolerance) -> int:
    pairs = zip(chunks(actual), chunks(expected), strict=True)
    return sum(int((~_close(got, wanted, tolerance)).sum()) for got, wanted in pairs)


def _allowed(wanted: torch.Tensor, tolerance: Tolerance) -> torch.Tensor:
    """atol + rtol * abs(wanted), computed with one pass fewer over memory."""
    return torch.rsub(wanted.abs(), min(tolerance.atol, torch.finfo(wanted.dtype).max), alpha=-tolerance.rtol)


def _largest(values: torch.Tensor) -> float:
    """The largest magnitude among the values, or NaN if there is one."""
    low, high = torch.stack(values.aminmax()).tolist()
    return float(max(abs(low), abs(high)))


def _close(got: torch.Tensor, wanted: torch.Tensor, tolerance: Tolerance) -> torch.Tensor:
    if not wanted.is_floating_point():
        return got == wanted
    atol = min(tolerance.atol, torch.finfo(wanted.dtype).max)
    return got.isclose(wanted, tolerance.rtol, atol, equal_nan=True)
