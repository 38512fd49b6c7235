"""Reading problems from a data set in Parquet or JSON Lines, under its own names and columns."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kerneljudge._shared.files import as_read_from_file, read_lines, read_parquet
from kerneljudge.errors import KernelJudgeError
from kerneljudge_problems.declaration import MODULE_ENTRY
from kerneljudge_problems.parser import declares_problem

SUFFIXES = (".parquet", ".jsonl", ".ndjson")
_USUAL_COLUMNS = {"name": ("name", "id"), "source": ("source", "code", "reference")}
# This text is part of each problem that has an entry column, and so of its version.
_DECLARATION = """

from kerneljudge_problems import Problem

PROBLEM = Problem(entry={!r}, entry_is_class=True)
"""

Row = dict[str, Any] | str
"""A row's values by column, or else why it cannot be read."""


@dataclass(frozen=True)
class Columns:
    """Which columns hold what. None means the usual name."""

    name: str | None = None
    source: str | None = None
    entry: str | None = None
    """The column with the name of the reference's class. Without it, that is `Model`."""


def find_tables(path: Path) -> list[Path]:
    """Returns the file, or the tables in the folder and in its `data` folder."""
    files = [path] if path.is_file() else sorted([*path.glob("*"), *path.glob("data/*")])
    return [file for file in files if file.suffix.lower() in SUFFIXES and not file.name.startswith(".")]


def read_rows(file: Path) -> dict[str, Row]:
    """Returns the rows, each by its place, such as "problems.jsonl, line 3"."""
    if file.suffix.lower() == ".parquet":
        return {f"{file}, row {number}": row for number, row in enumerate(read_parquet(file), 1)}
    lines = enumerate(read_lines(file), 1)
    return {f"{file}, line {number}": _parse_line(line) for number, line in lines if line.strip()}


def convert(rows: dict[str, Row], columns: Columns) -> Iterator[tuple[str, str] | KernelJudgeError]:
    """Yields each row's name and text, or what is wrong with it. Raises if a column is missing or unclear."""
    present = list(dict.fromkeys(name for row in rows.values() if isinstance(row, dict) for name in row))
    if not present:
        first = next((f"{place}: {row}" for place, row in rows.items() if row), "The data set has no rows")
        raise KernelJudgeError(f"{first}.")
    name_column, source_column = (_choose(role, getattr(columns, role), present) for role in _USUAL_COLUMNS)
    entry_column = columns.entry and _choose("entry", columns.entry, present)
    seen: dict[str, tuple[str, str]] = {}
    for place, row in rows.items():
        try:
            if isinstance(row, str):
                raise ValueError(row)
            name = _text_in(row, name_column).strip()
            source = _problem_text(_text_in(row, source_column), entry_column and row.get(entry_column))
            earlier_place, earlier = seen.setdefault(name, (place, source))
            if earlier != source:
                raise ValueError(f"the name {name[:200]!r} is taken by another problem ({earlier_place})")
        except ValueError as error:
            yield KernelJudgeError(f"{place}: {error}.")
        else:
            yield name, source


def _parse_line(line: str) -> Row:
    try:
        row = json.loads(line.encode())
    except (ValueError, RecursionError) as error:
        cause = error.msg if isinstance(error, json.JSONDecodeError) else "It must be UTF-8"
        return f"this is not JSON ({cause}). Each line must be one object"
    return row if isinstance(row, dict) else "this is not a JSON object. Each line must be one"


def _choose(role: str, given: str | None, present: list[str]) -> str:
    """Returns the column that has that role."""
    wanted = [given.lower()] if given else _USUAL_COLUMNS[role]
    found = [column for name in wanted for column in present if column.lower() == name]
    if given in present:
        return str(given)
    if len(found) == 1 or (found and role == "name"):
        return found[0]
    cause = (
        f"There is no column {given!r}" if given else f"It is unclear which column has each problem's {role}"
    )
    raise KernelJudgeError(f"{cause}. Give one of these as --{role}-column: {', '.join(present)[:1000]}.")


def _text_in(row: dict[str, Any], column: str) -> str:
    value = row.get(column)
    if isinstance(value, bool) or not isinstance(value, str | int) or not str(value).strip():
        raise ValueError(f"the column {column!r} has no text")
    return str(value)


def _problem_text(code: str, entry: object) -> str:
    """Returns the text as it would be read from a file, with a declaration if its class needs one."""
    code = as_read_from_file(code)
    if entry in (None, "", MODULE_ENTRY) or declares_problem(code):
        return code
    return code.rstrip("\n") + "\n" + _DECLARATION.format(str(entry).strip())
