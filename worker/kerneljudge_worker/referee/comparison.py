"""Comparing every element of an output with the reference's, in chunks so that memory stays bounded."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy
import torch

from kerneljudge_problems import Tolerance

_CHUNK_ELEMENTS = 1 << 24


@dataclass(frozen=True)
class Comparison:
    max_abs_error: float
    """Over the elements that are finite on both sides."""
    complaint: str | None
    """None if every element is within the tolerance."""


def flat_tolerance(expected: torch.Tensor) -> Tolerance:
    """KernelBench's: the same whatever the size of the values."""
    tolerance = 1e-2 if _real(expected).dtype.itemsize <= 2 else 1e-4
    return Tolerance(rtol=tolerance, atol=tolerance)


def scaled_tolerance(expected: torch.Tensor) -> Tolerance:
    """Under a flat tolerance, zeros would pass for any output that is small."""
    rtol = flat_tolerance(expected).rtol
    norm, count = 0.0, 0
    for chunk in _chunks(expected):
        finite = chunk.isfinite()
        norm = math.hypot(norm, float(chunk.where(finite, 0).double().square().sum().sqrt()))
        count += int(finite.sum())
    rms = norm / math.sqrt(max(count, 1))
    return Tolerance(rtol=rtol, atol=rtol * rms if math.isfinite(rms) else 0)


def compare(actual: torch.Tensor, expected: torch.Tensor, tolerance: Tolerance) -> Comparison:
    """Integers and booleans must be equal. NaN and infinities must be where the reference has them."""
    exact = not _real(expected).is_floating_point()
    wrong, max_error, start = 0, 0.0, 0
    worst: tuple[float, int, object, object] = (-1.0, 0, None, None)
    for got, wanted in zip(_chunks(actual), _chunks(expected), strict=True):
        error = (got.double() - wanted.double()).abs() if exact else (got - wanted).abs()
        close = (
            got == wanted if exact else got.isclose(wanted, tolerance.rtol, tolerance.atol, equal_nan=True)
        )
        max_error = max(max_error, float(error.nan_to_num(0, 0).max()))
        if count := int((~close).sum()):
            wrong += count
            size, index = error.nan_to_num(math.inf, math.inf).masked_fill(close, -1).max(dim=0)
            if float(size) > worst[0]:
                worst = (float(size), start + int(index), got[index].item(), wanted[index].item())
        start += len(got)
    if not wrong:
        return Comparison(max_error, None)
    _, flat_index, got_value, wanted_value = worst
    position = [int(i) for i in numpy.unravel_index(flat_index, _real(expected).shape)]
    rule = "" if exact else f" by more than atol {tolerance.atol:.3g} + rtol {tolerance.rtol:.3g}"
    return Comparison(
        max_error,
        f"{wrong:,} of {start:,} elements differ from the reference{rule}. "
        f"The worst is at {position}: got {_show(got_value)}, expected {_show(wanted_value)}.",
    )


def same_bytes(left: torch.Tensor, right: torch.Tensor) -> bool:
    step = 8 * _CHUNK_ELEMENTS
    return all(torch.equal(a, b) for a, b in zip(left.split(step), right.split(step), strict=True))


def _real(tensor: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def _chunks(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
    flat = _real(tensor).reshape(-1)
    narrow = flat.is_floating_point() and flat.dtype.itemsize < 4
    for start in range(0, len(flat), _CHUNK_ELEMENTS):
        chunk = flat[start : start + _CHUNK_ELEMENTS]
        yield chunk.float() if narrow else chunk


def _show(value: object) -> str:
    return f"{value:.7g}" if isinstance(value, float) else str(value)
