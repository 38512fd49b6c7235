"""KernelBench's problems, from a checkout or from its dataset's files."""

import ast
import json
import re
from collections.abc import Iterator
from pathlib import Path

from pydantic import PositiveInt, TypeAdapter, ValidationError

from kerneljudge._shared.files import read_parquet, read_source
from kerneljudge.errors import KernelJudgeError
from kerneljudge.models.base import Model

_TABLES = (".parquet", ".jsonl")


class _Row(Model):
    """As in the dataset."""

    code: str
    level: PositiveInt
    name: str
    problem_id: PositiveInt


def name_of(level: int, problem_id: int) -> str:
    return f"kernelbench/{level}/{problem_id}"


def convert(path: Path) -> dict[str, str]:
    rows: dict[str, _Row] = {}
    for row in list(_files(path)) or _tables(path):
        name = name_of(row.level, row.problem_id)
        if (earlier := rows.setdefault(name, row)) != row:
            raise KernelJudgeError(f"{path} has two problems for {name}: {earlier.name} and {row.name}.")
    return {name: _titled(row) for name, row in rows.items()}


def _files(path: Path) -> Iterator[_Row]:
    """From a checkout, its KernelBench folder, one level's folder or one file."""
    patterns = ("*.py", "level*/*.py", "KernelBench/level*/*.py")
    files = [path] if path.is_file() else sorted(file for pattern in patterns for file in path.glob(pattern))
    for file in files:
        if place := re.fullmatch(
            r"level([1-9]\d*)/0*([1-9]\d*)_.*\.py", f"{file.absolute().parent.name}/{file.name}"
        ):
            yield _Row(code=read_source(file), level=int(place[1]), name=file.stem, problem_id=int(place[2]))


def _tables(path: Path) -> Iterator[_Row]:
    for file in [path] if path.is_file() else sorted([*path.glob("level*"), *path.glob("data/*")]):
        if file.suffix in _TABLES:
            try:
                yield from TypeAdapter(list[_Row]).validate_python(_records(file))
            except ValidationError as error:
                first = error.errors()[0]
                row, *column = first["loc"]
                raise KernelJudgeError(
                    f"{file}, row {int(row) + 1}, {column and column[0]}: {first['msg']}."
                ) from None
            except (ValueError, OSError) as error:
                raise KernelJudgeError(f"Cannot read {file}: {error}") from None


def _records(file: Path) -> object:
    if file.suffix == ".jsonl":
        return [json.loads(line) for line in read_source(file).split("\n") if line.strip()]
    return read_parquet(file)


def _titled(row: _Row) -> str:
    """The same text from either source, so that a problem has one version."""
    code = re.sub(r"\r\n?", "\n", row.code.lstrip("\ufeff")).strip() + "\n"
    try:
        if ast.get_docstring(ast.parse(code)):
            return code
    except (SyntaxError, ValueError):
        return code  # Reading it will say what is wrong.
    title = " ".join(re.findall(r"[^\W_]+", row.name.partition("_")[2]))
    return f'"""{title} (KernelBench, level {row.level}, problem {row.problem_id})."""\n\n{code}'
