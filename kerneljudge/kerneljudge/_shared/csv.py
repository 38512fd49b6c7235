"""CSV in which text stays text."""

import csv
import io
import re
from collections.abc import Iterable

Cell = str | float | None


def as_csv(columns: Iterable[str], rows: Iterable[Iterable[Cell]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(columns)
    writer.writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def _cell(value: Cell) -> str:
    """A spreadsheet would run text that starts like a formula, also after a separator of its own locale."""
    if not isinstance(value, str):
        return "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)
    return re.sub(r"(?:^|(?<=[;\t\r\n]))(?=[\s\"]*[=+\-@\uff1d\uff0b\uff0d\uff20])", "'", value)
