"""Importing KernelBench's problems, from a checkout of its repository or from its dataset's files."""

import ast
import json
import re
from collections.abc import Iterator
from pathlib import Path

from pydantic import PositiveInt, TypeAdapter, ValidationError

from kerneljudge._shared.files import read_parquet, read_source
from kerneljudge.errors import KernelJudgeError
from kerneljudge.models.base import Model

_DATASET_SUFFIXES = (".parquet", ".jsonl")


class _DatasetRow(Model):
    """One problem, with the columns of KernelBench's dataset."""

    code: str
    level: PositiveInt
    name: str
    problem_id: PositiveInt


def name_of(level: int, problem_id: int) -> str:
    """Returns the name under which a KernelBench problem is imported."""
    return f"kernelbench/{level}/{problem_id}"


def convert(path: Path) -> dict[str, str]:
    """Returns the text of each KernelBench problem at `path`, by name. It is empty if there are none."""
    rows: dict[str, _DatasetRow] = {}
    for row in list(_read_checkout(path)) or _read_dataset(path):
        name = name_of(row.level, row.problem_id)
        if (earlier := rows.setdefault(name, row)) != row:
            raise KernelJudgeError(f"{path} has two problems for {name}: {earlier.name} and {row.name}.")
    return {name: _problem_text(row) for name, row in rows.items()}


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


def _read_dataset(path: Path) -> Iterator[_DatasetRow]:
    """Yields the problems of a Parquet or JSON Lines file, or of a dataset folder that holds such files."""
    for file in [path] if path.is_file() else sorted([*path.glob("level*"), *path.glob("data/*")]):
        if file.suffix in _DATASET_SUFFIXES:
            try:
                yield from TypeAdapter(list[_DatasetRow]).validate_python(_read_records(file))
            except ValidationError as error:
                first = error.errors()[0]
                row, *column = first["loc"]
                raise KernelJudgeError(
                    f"{file}, row {int(row) + 1}, {column and column[0]}: {first['msg']}."
                ) from None
            except (ValueError, OSError) as error:
                raise KernelJudgeError(f"Cannot read {file}: {error}") from None


def _read_records(file: Path) -> object:
    if file.suffix == ".jsonl":
        return [json.loads(line) for line in read_source(file).split("\n") if line.strip()]
    return read_parquet(file)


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
