"""The local scale of an output: the size of the expected values around each element.

An element can be small by cancellation, and still has the rounding error of its neighbours. But a large row,
or a mask value such as -1e9, must not excuse errors in the small values beside it.
"""

import functools
import math
from collections.abc import Callable

import numpy
import torch

from kerneljudge_sandbox.referee.chunks import ValueStats, chunks, row_blocks, sample

MIN_LINE_ELEMENTS = 16
"""The fewest values from which a row or a column is judged on its own."""

_TINY = torch.finfo(torch.float32).tiny
_SAMPLE = 4096
_MASK_SPREAD = 0.01
_MIN_MASKED = 8
_GAP = 100
_MIN_BELOW_GAP = 8
_ROOM_BELOW_GAP = 8  # The sample can miss the largest of the values below the gap.


class LocalScale:
    """The RMS of each element's row, times the factor by which its column is larger than the others, if any.

    Rows and columns change roles if the columns differ in size more than the rows do. Values that lie far
    below a mask value get their own RMS. Where there are no rows, any far larger value is treated as a mask.
    """

    def __init__(self, expected: torch.Tensor) -> None:
        stats = ValueStats(chunks(expected))
        unit = max(stats.largest, _TINY)  # Dividing by it keeps the squares finite.
        rows, columns = _rms_of_lines(expected, lambda _: unit, otherwise=stats.rms / unit)
        if rows is None:
            self._rows, self._columns = None, columns * unit
        elif rows.mean() <= columns.mean():  # Both have the same RMS, so the more varied has the lower mean.
            self._rows = rows = _as_divisor(rows, unit)
            self._columns = _rms_of_lines(expected, lambda span: rows[span], otherwise=1)[1].clamp_(min=1)
        else:
            self._columns = columns = _as_divisor(columns, unit)
            factors = _rms_of_lines(expected, lambda _: columns, otherwise=1)[0]
            self._rows = None if factors is None else factors.clamp_(min=1)
        self._smaller_group = _group_below_gap(expected, stats.largest)
        # A large row has small elements too, by cancellation, and those keep its scale.
        if self._smaller_group and self._rows is not None and not _is_mask_value(stats.largest, expected):
            self._smaller_group = None

    def of(self, magnitudes: torch.Tensor, first_row: int) -> torch.Tensor:
        """The scale for one of the output's `row_blocks`, given as magnitudes. It broadcasts to the block."""
        scale = self._columns
        if self._rows is not None:
            scale = scale * self._rows[first_row : first_row + len(magnitudes)]
        if self._smaller_group is None:
            return scale
        ceiling, rms = self._smaller_group
        return scale.where(magnitudes > ceiling, rms)


def _rms_of_lines(
    expected: torch.Tensor, divisor_of: Callable[[slice], torch.Tensor | float], *, otherwise: float
) -> tuple[torch.Tensor | None, torch.Tensor]:
    """The RMS of each row, unless they are short, and of each column, once the rows have been divided.

    A line with few values but zeros gets `otherwise`.
    """

    def rms(squares: torch.Tensor, used: torch.Tensor, length: int) -> torch.Tensor:
        return squares.div(length).sqrt_().masked_fill_(used < MIN_LINE_ELEMENTS, otherwise)

    rows, column_squares, column_counts, height = [], [], [], 0
    for block in row_blocks(expected):
        squares = block.nan_to_num(0, 0, 0).div_(divisor_of(slice(height, height + len(block)))).square_()
        are_used = block.ne(0)
        if block.shape[1] >= MIN_LINE_ELEMENTS:
            rows.append(rms(squares.sum(1), are_used.sum(1), block.shape[1]))
        column_squares.append(squares.sum(0))
        column_counts.append(are_used.sum(0))
        height += len(block)
    columns = rms(
        functools.reduce(torch.add, column_squares), functools.reduce(torch.add, column_counts), height
    )
    return torch.cat(rows)[:, None] if rows else None, columns


def _as_divisor(rms: torch.Tensor, unit: float) -> torch.Tensor:
    """The RMS of some lines in the output's own units, and large enough where their squares underflowed."""
    return rms.clamp(min=math.sqrt(_TINY)).mul_(unit).clamp_(min=_TINY)


def _is_mask_value(largest: float, expected: torch.Tensor) -> bool:
    """Whether the largest magnitude is that of many elements, give or take what a mask was added to."""
    counts = (int(((chunk.abs() / largest - 1).abs() < _MASK_SPREAD).sum()) for chunk in chunks(expected))
    return sum(counts) >= _MIN_MASKED


def _group_below_gap(expected: torch.Tensor, largest: float) -> tuple[float, float] | None:
    """The upper bound and the RMS of the magnitudes below the lowest wide gap, if there is one."""
    sampled = sample(expected, _SAMPLE).cpu().double().abs().numpy()
    ordered = numpy.append(numpy.sort(sampled[numpy.isfinite(sampled) & (sampled > 0)]), largest)
    (gaps,) = numpy.nonzero(ordered[_MIN_BELOW_GAP:] / _GAP > ordered[_MIN_BELOW_GAP - 1 : -1])
    if not len(gaps):
        return None
    below = ordered[: gaps[0] + _MIN_BELOW_GAP]
    top = float(below[-1])
    return _ROOM_BELOW_GAP * top, top * float(numpy.sqrt(numpy.mean((below / top) ** 2)))
