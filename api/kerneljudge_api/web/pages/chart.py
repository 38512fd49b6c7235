"""The geometry of the chart of a board's best result over time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from kerneljudge.models.boards import BoardRecord

_MARGIN = 2


@dataclass(frozen=True)
class Chart:
    """A step chart, with coordinates in percent of its width and height."""

    dots: list[tuple[float, float, BoardRecord]]
    """The x and y of each record."""
    segments: list[tuple[float, float, float, float]]
    """The x1, y1, x2 and y2 of each piece of the line."""
    levels: list[tuple[float, float]]
    """The y and the speed-up of each grid line."""


def chart_of(records: Sequence[BoardRecord]) -> Chart:
    """Returns the chart of the records, of which there must be at least one."""
    top = records[-1].speedup
    unit = 10 ** math.floor(math.log10(top / 4))
    step: float = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor * 4 >= top)
    steps = math.floor(top / step) + 1
    span_s = (records[-1].at - records[0].at).total_seconds() or 1

    def y_of(speedup: float) -> float:
        return round(100 - 100 * speedup / (steps * step), 2)

    def x_of(record: BoardRecord) -> float:
        return round(_MARGIN + (100 - 3 * _MARGIN) * (record.at - records[0].at).total_seconds() / span_s, 2)

    dots = [(x_of(record), y_of(record.speedup), record) for record in records]
    corners = [(x, y) for (_, before, _), (x, after, _) in pairwise(dots) for y in (before, after)]
    line = [dots[0][:2], *corners, (100.0, dots[-1][1])]
    levels = [(y_of(number * step), number * step) for number in range(steps + 1)]
    return Chart(dots, [(*start, *end) for start, end in pairwise(line)], levels)
