"""Writing CSV that is safe to open in a spreadsheet, even if its text is untrusted."""

import csv
import io
import re
from collections.abc import Iterable

Cell = str | float | None


def as_csv(columns: Iterable[str], rows: Iterable[Iterable[Cell]]) -> str:
    """Returns CSV text with a header row of `columns`. No text cell in it can be taken for a formula."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(columns)
    writer.writerows(map(_format_cell, row) for row in rows)
    return text.getvalue()


def _format_cell(value: Cell) -> str:
    """Formats a value, with an apostrophe before anything that a spreadsheet would run as a formula.

    That includes text after a semicolon, tab or line break, which some locales take for a separator.
    """
    if not isinstance(value, str):
        return "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)
    return re.sub(r"(?:^|(?<=[;\t\r\n]))(?=[\s\"]*[=+\-@\uff1d\uff0b\uff0d\uff20])", "'", value)
