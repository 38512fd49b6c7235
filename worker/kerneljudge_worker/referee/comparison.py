"""Comparing every element of an output with the reference's."""

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from kerneljudge_problems import Tolerance
from kerneljudge_worker.referee.elements import chunks, real
from kerneljudge_worker.referee.mistakes import Mistakes


@dataclass(frozen=True)
class Comparison:
    max_abs_error: float
    """Over the elements that are finite on both sides."""
    tolerance_used: float
    complaint: str | None
    """None if every element is within the tolerance."""


def compare(
    actual: torch.Tensor, expected: torch.Tensor, tolerance: Tolerance, also: torch.Tensor | None = None
) -> Comparison:
    """Integers and booleans must be equal. NaN and infinities must be where the reference has them.

    An element that matches its place in `also` passes too.
    """
    exact = not real(expected).is_floating_point()
    mistakes, max_error, used = Mistakes(real(expected).shape), 0.0, 0.0
    others: Iterator[torch.Tensor] = iter(()) if also is None else chunks(also)
    for got, wanted in zip(chunks(actual), chunks(expected), strict=True):
        error = (got.double() - wanted.double()).abs() if exact else (got - wanted).abs()
        close = _close(got, wanted, tolerance)
        if (other := next(others, None)) is not None:
            close |= _close(got, other, tolerance)
        share = error.new_zeros(1) if exact else error / (tolerance.atol + tolerance.rtol * wanted.abs())
        figures = [error.nan_to_num(0, 0).max(), share.nan_to_num(0, 0).max(), close.all()]
        largest, share_used, all_close = torch.stack([figure.double() for figure in figures]).tolist()
        max_error, used = max(max_error, largest), max(used, share_used)
        if all_close:
            mistakes.skip(len(got))
        else:
            mistakes.add(got, wanted, error.nan_to_num(math.inf, math.inf), ~close)
    rule = "" if exact else f" by more than atol {tolerance.atol:.3g} + rtol {tolerance.rtol:.3g}"
    return Comparison(min(max_error, sys.float_info.max), used, mistakes.describe(rule))


def count_wrong(actual: torch.Tensor, expected: torch.Tensor, tolerance: Tolerance) -> int:
    pairs = zip(chunks(actual), chunks(expected), strict=True)
    return sum(int((~_close(got, wanted, tolerance)).sum()) for got, wanted in pairs)


def _close(got: torch.Tensor, wanted: torch.Tensor, tolerance: Tolerance) -> torch.Tensor:
    if not wanted.is_floating_point():
        return got == wanted
    atol = min(tolerance.atol, torch.finfo(wanted.dtype).max)
    return got.isclose(wanted, tolerance.rtol, atol, equal_nan=True)
