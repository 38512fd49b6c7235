"""Reading problems from files, folders, data sets and other benchmarks' formats, and those formats' files.

An importer turns each problem into the text of one of our problem files. It runs in the command's process,
and runs none of the imported code. A problem's version is a hash of that text, so any change in what an
importer writes starts new leaderboards for the problems that are imported again.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from kerneljudge._shared.files import read_source
from kerneljudge.errors import KernelJudgeError
from kerneljudge_problems.catalogue import check_name, find_files, is_meant_as_problem
from kerneljudge_problems.formats import gpumode, kernelbench, tables
from kerneljudge_problems.formats.sol import datasets
from kerneljudge_problems.formats.tables import Columns as Columns
from kerneljudge_problems.parser import read_problem

_Found = tuple[str, str] | KernelJudgeError
"""A problem's name and text, or what is wrong with a file or a row."""


@dataclass(frozen=True)
class ImportOptions:
    """How to read and name the problems at a path."""

    name: str | None = None
    """The name for a single file's problem, or for a GPU MODE task."""
    prefix: str | None = None
    """A first part for every name."""
    columns: Columns = field(default_factory=Columns)
    tensors: Path | None = None
    """As in `datasets.convert`."""
    note: Callable[[str], None] = lambda _: None
    """It is told of whatever is left out on purpose."""


@dataclass
class Collected:
    """The problems that were found at a path."""

    sources: dict[str, str] = field(default_factory=dict)
    """The text of each valid problem, by name."""
    faults: list[str] = field(default_factory=list)
    """What is wrong with each of the others."""


def collect(path: Path, options: ImportOptions | None = None) -> Collected:
    """Returns the problems at `path`. Raises if there are none, or if their format is unclear."""
    options, collected = options or ImportOptions(), Collected()
    if not path.exists():
        raise KernelJudgeError(f"{path} does not exist.")
    for found in _find(path, options):
        try:
            if isinstance(found, KernelJudgeError):
                raise found
            name = f"{options.prefix.rstrip('/')}/{found[0]}" if options.prefix else found[0]
            check_name(name, repr(name[:200]))
            collected.sources[name] = read_problem(found[1], name).source
        except KernelJudgeError as error:
            collected.faults.append(str(error))
    if not (collected.sources or collected.faults):
        raise KernelJudgeError(
            f"{path} has no problems. It can be a problem's file, a folder of them, a data set in Parquet or "
            "JSON Lines, a KernelBench checkout, a GPU MODE task's folder, problems of SOL-ExecBench "
            "(definition.json and workload.jsonl), or those of flashinfer-bench (the folders definitions and "
            "workloads)."
        )
    return collected


def convert(path: Path, options: ImportOptions | None = None) -> dict[str, str]:
    """Returns the text of each problem at `path`, by name. Raises unless every one of them is valid."""
    collected = collect(path, options)
    if collected.faults:
        raise KernelJudgeError(collected.faults[0])
    return collected.sources


def _find(path: Path, options: ImportOptions) -> Iterable[_Found]:
    """Returns the problems in the first format that has any at `path`."""
    if options.columns != Columns():
        if not (files := tables.find_tables(path)):
            raise KernelJudgeError(f"Columns are only for Parquet and JSON Lines, and {path} has neither.")
        return tables.convert(_read_tables(files), options.columns)
    if task_file := gpumode.find_task(path):
        return gpumode.convert(task_file, options.name).items()
    if options.name is not None:
        if path.suffix.lower() != ".py" or not path.is_file():
            raise KernelJudgeError(
                f"A name is only for one Python file or a GPU MODE task, and {path} is neither."
            )
        return [(options.name, read_source(path))]
    if found := datasets.convert(path, options.tensors, options.note) or kernelbench.from_checkout(path):
        return found.items()
    rows = _read_tables(tables.find_tables(path))
    if kernelbench.is_dataset(rows):
        return kernelbench.from_dataset(rows).items()
    if in_files := list(_in_python_files(path)):
        return in_files
    return tables.convert(rows, options.columns) if rows else []


def _read_tables(files: list[Path]) -> dict[str, tables.Row]:
    return {place: row for file in files for place, row in tables.read_rows(file).items()}


def _in_python_files(path: Path) -> Iterator[_Found]:
    """Yields a Python file's problem or a folder's, as `--problems` would serve them."""
    if path.is_file():
        files = {path.stem: path} if path.suffix.lower() == ".py" else {}
    else:
        files = {name: file for name, file in find_files(path).items() if _may_be_problem(name, file)}
    for name, file in files.items():
        try:
            yield name, read_source(file)
        except KernelJudgeError as error:
            yield error


def _may_be_problem(name: str, file: Path) -> bool:
    if is_meant_as_problem(name, file):
        return True
    try:
        return bool(read_problem(read_source(file), name))
    except KernelJudgeError:
        return False
