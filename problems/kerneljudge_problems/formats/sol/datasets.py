"""Finding the problems in a folder of SOL-ExecBench's, or in a data set of flashinfer-bench's."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from kerneljudge._shared.files import read_lines, read_source
from kerneljudge.errors import KernelJudgeError
from kerneljudge.models.base import Model
from kerneljudge_problems.formats.sol.problem_text import ProblemWriter
from kerneljudge_problems.formats.sol.schema import Benchmark, Definition, parse_json, validate

DEFINITION_FILE = "definition.json"
WORKLOAD_FILE = "workload.jsonl"


class _WorkloadTrace(Model):
    """A line of one of flashinfer-bench's workload files."""

    definition: str
    workload: dict[str, Any]


class _Found(NamedTuple):
    """A Definition, and the JSON of each of its Workloads by its file and line."""

    benchmark: Benchmark
    file: Path
    definition: Definition
    workloads: dict[str, Any]


def name_of(benchmark: Benchmark, definition: str) -> str:
    """Returns the name under which a Definition is imported."""
    return f"{benchmark}/{definition}"


def convert(path: Path, tensors: Path | None, note: Callable[[str], None]) -> dict[str, str]:
    """Returns the text of each problem at `path`, by name. It is empty if there are none.

    Safetensors files are looked for inside `path`, and then inside `tensors`. `note` is told of each problem
    that is left out or incomplete.
    """
    root = path.parent if path.name == DEFINITION_FILE else path
    if tensors is not None and not tensors.is_dir():
        raise KernelJudgeError(f"{tensors} is not a folder.")
    texts, files = dict[str, str](), dict[str, Path]()
    for found in _in_flashinfer(root) if (root / "definitions").is_dir() else _in_sol(root):
        name = name_of(found.benchmark, found.definition.name)
        if reason := _reason_to_skip(found):
            note(f"Skipped {name}: {reason}.")
            continue
        roots = [found.file.parent, root] if found.benchmark == "sol" else [root]
        writer = ProblemWriter(
            found.benchmark, found.definition, found.workloads, [*roots, *filter(None, [tensors])]
        )
        if texts.setdefault(name, text := writer.write()) != text:
            raise KernelJudgeError(f"{files[name]} and {found.file} differ, and both would be {name}.")
        files[name] = found.file
        if missing := writer.missing_files:
            note(
                f"{name} lacks {len(set(missing))} safetensors files, such as {missing[0]}. Their workloads "
                "cannot be judged until it is imported again with --tensors."
            )
    return texts


def _reason_to_skip(found: _Found) -> str | None:
    definition = found.definition
    if not found.workloads:
        return "it has no workload"
    if definition.op_type == "sampling" or definition.name.startswith("dsa_topk"):
        return "many answers are right, and its benchmark has a checker of its own for them"
    return None


def _in_sol(root: Path) -> Iterator[_Found]:
    for file in sorted(root.rglob(DEFINITION_FILE)):
        if (workloads := file.with_name(WORKLOAD_FILE)).is_file():
            yield _Found("sol", file, _read_definition(file, root), dict(_read_values(workloads, root)))


def _in_flashinfer(root: Path) -> Iterator[_Found]:
    workloads: dict[str, dict[str, Any]] = defaultdict(dict)
    for file in sorted(root.glob("workloads/**/*.jsonl")):
        for where, value in _read_values(file, root):
            trace = validate(_WorkloadTrace, value, where)
            workloads[trace.definition][where] = trace.workload
    for file in sorted(root.glob("definitions/**/*.json")):
        definition = _read_definition(file, root)
        yield _Found("flashinfer", file, definition, workloads[definition.name])


def _read_definition(file: Path, root: Path) -> Definition:
    return validate(Definition, parse_json(read_source(_inside(file, root)), file), file)


def _read_values(file: Path, root: Path) -> Iterator[tuple[str, Any]]:
    for number, line in enumerate(read_lines(_inside(file, root)), 1):
        if line.strip():
            yield (where := f"{file}, line {number}"), parse_json(line, where)


def _inside(file: Path, root: Path) -> Path:
    if not file.resolve().is_relative_to(root.resolve()):
        raise KernelJudgeError(f"{file} is a link that leaves the data set. Put a copy there.")
    return file
