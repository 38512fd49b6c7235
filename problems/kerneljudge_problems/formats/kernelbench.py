"""Importing KernelBench's problems, from a checkout of its repository or from its dataset's files."""

import ast
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from pydantic import PositiveInt, ValidationError

from kerneljudge._shared.files import read_source
from kerneljudge.errors import KernelJudgeError
from kerneljudge.models.base import Model
from kerneljudge_problems.formats.tables import Row
from kerneljudge_problems.small_sizes.shrinking import KERNELBENCH_PREFIX


class _DatasetRow(Model):
    """One problem, with the columns of KernelBench's dataset."""

    code: str
    level: PositiveInt
    name: str
    problem_id: PositiveInt


def name_of(level: int, problem_id: int) -> str:
    """Returns the name under which a KernelBench problem is imported."""
    return f"{KERNELBENCH_PREFIX}{level}/{problem_id}"


def from_checkout(path: Path) -> dict[str, str]:
    """Returns the text of each KernelBench problem in the files at `path`, by name. There may be none."""
    return _by_name(_read_checkout(path))


def is_dataset(rows: dict[str, Row]) -> bool:
    """Whether a table has the columns of KernelBench's dataset."""
    return any(
        isinstance(row, dict) and row.keys() >= _DatasetRow.model_fields.keys() for row in rows.values()
    )


def from_dataset(rows: dict[str, Row]) -> dict[str, str]:
    """Returns the text of each problem in the rows of KernelBench's dataset, by name."""
    return _by_name(_validated(place, row) for place, row in rows.items())


def _by_name(rows: Iterable[_DatasetRow]) -> dict[str, str]:
    by_name: dict[str, _DatasetRow] = {}
    for row in rows:
        name = name_of(row.level, row.problem_id)
        if (earlier := by_name.setdefault(name, row)) != row:
            raise KernelJudgeError(f"There are two problems for {name}: {earlier.name} and {row.name}.")
    return {name: _problem_text(row) for name, row in by_name.items()}


def _read_checkout(path: Path) -> Iterator[_DatasetRow]:
    """Yields the problems of a checkout, its KernelBench folder, one level's folder or one file."""
    patterns = ("*.py", "level*/*.py", "KernelBench/level*/*.py")
    files = [path] if path.is_file() else sorted(file for pattern in patterns for file in path.glob(pattern))
    for file in files:
        if match := re.fullmatch(
            r"level([1-9]\d*)/0*([1-9]\d*)_.*\.py", f"{file.absolute().parent.name}/{file.name}"
        ):
            yield _DatasetRow(
                code=read_source(file), level=int(match[1]), name=file.stem, problem_id=int(match[2])
            )


def _validated(place: str, row: Row) -> _DatasetRow:
    if isinstance(row, str):
        raise KernelJudgeError(f"{place}: {row}.")
    try:
        return _DatasetRow.model_validate(row)
    except ValidationError as error:
        first = error.errors()[0]
        raise KernelJudgeError(f"{place}, {first['loc'][0]}: {first['msg']}.") from None


def _problem_text(row: _DatasetRow) -> str:
    """Returns the problem's text, with a title as its docstring if it has none.

    The text is normalised, so that a problem has the same version from a checkout and from the dataset.
    """
    code = re.sub(r"\r\n?", "\n", row.code.lstrip("\ufeff")).strip() + "\n"
    try:
        if ast.get_docstring(ast.parse(code)):
            return code
    except (SyntaxError, ValueError):
        return code  # `read_problem` will report the error.
    title = " ".join(re.findall(r"[^\W_]+", row.name.partition("_")[2]))
    return f'"""{title} (KernelBench, level {row.level}, problem {row.problem_id})."""\n\n{code}'
