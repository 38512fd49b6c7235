"""The local scale of an output: the size of the expected values around each element.

An element can be small by cancellation, and still has the rounding error of its neighbours. But a large row,
or a mask value such as -1e9, must not excuse errors in the small values beside it.
"""

import numpy
import torch

from kerneljudge_sandbox.referee.chunks import ValueStats, chunks, row_blocks, sample

MIN_LINE_ELEMENTS = 16
"""The fewest values from which a row or a column is judged on its own."""

_SAMPLE = 4096
_GAP = 100
_MIN_BELOW_GAP = 8
_ROOM_BELOW_GAP = 8  # The sample can miss the largest of the values below the gap.


class LocalScale:
    """The RMS of each element's row, or of its column if the columns differ in size more than the rows do.

    If the values fall into two groups, and one is far larger, the smaller ones get their own group's RMS.
    """

    def __init__(self, expected: torch.Tensor) -> None:
        stats = ValueStats(chunks(expected))
        self._smaller_group = _group_below_gap(expected, stats.largest)
        self._lines, self._is_by_row = _rms_of_lines(expected, stats)

    def of(self, magnitudes: torch.Tensor, first_row: int) -> torch.Tensor:
        """The scale for one of the output's `row_blocks`, given as magnitudes. It broadcasts to the block."""
        scale = self._lines[first_row : first_row + len(magnitudes), None] if self._is_by_row else self._lines
        if self._smaller_group is None:
            return scale
        ceiling, rms = self._smaller_group
        return scale.where(magnitudes > ceiling, rms)


def _rms_of_lines(expected: torch.Tensor, stats: ValueStats) -> tuple[torch.Tensor, bool]:
    """The RMS of each row or each column, and whether it is of the rows."""
    unit = max(stats.largest, torch.finfo(torch.float32).tiny)  # Dividing by it keeps the squares finite.
    of_rows, of_columns, height = [], None, 0
    for block in row_blocks(expected):
        squares = block.nan_to_num(0, 0, 0).div_(unit).square_()
        are_used = block.ne(0)
        if block.shape[1] >= MIN_LINE_ELEMENTS:
            of_rows.append(_rms(squares.sum(1), are_used.sum(1), block.shape[1], stats.rms / unit))
        sums = squares.sum(0), are_used.sum(0)
        of_columns = sums if of_columns is None else (of_columns[0] + sums[0], of_columns[1] + sums[1])
        height += len(block)
    assert of_columns is not None
    columns = _rms(*of_columns, height, stats.rms / unit)
    if of_rows:
        rows = torch.cat(of_rows)
        if rows.mean() <= columns.mean():  # Both have the same RMS, so the more varied has the lower mean.
            return rows * unit, True
    return columns * unit, False


def _rms(squares: torch.Tensor, used: torch.Tensor, length: int, otherwise: float) -> torch.Tensor:
    """The RMS of each line from its sum of squares, or `otherwise` for one with few values but zeros."""
    return squares.div(length).sqrt_().masked_fill_(used < MIN_LINE_ELEMENTS, otherwise)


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
