"""The items of a folder, or of a JSON Lines or Parquet file. One that cannot be read keeps its position."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kerneljudge import KernelJudgeError
from kerneljudge._shared.files import read_lines, read_parquet, read_source
from kerneljudge_cli.display import note_skipped

_OF_SUBMISSIONS = (".py", ".md", ".txt")
_NO_SUBMISSION = re.compile(r"__.*|readme\..*|requirements.*\.txt|(.*[_.])?prompt\.(txt|md)", re.IGNORECASE)


@dataclass(frozen=True)
class Item:
    name: str
    """Its file, line or row."""
    request: dict[str, Any] | str
    """Text is sent as it is, for the service to refuse."""
    fault: str | None = None
    """What is wrong with it, where that is better known here."""


def read_items(path: Path, defaults: Mapping[str, Any]) -> list[Item]:
    if path.is_dir():
        items = _of_folder(path, defaults)
    elif path.suffix == ".py":
        raise KernelJudgeError(f"{path} is one kernel. Send it with `submit`, or give its folder.")
    else:
        items = [Item(name, _of_line(line, defaults)) for name, line in _named_lines(path)]
    if not items:
        raise KernelJudgeError(
            f"{path} has no {'.py, .md or .txt file' if path.is_dir() else 'line'} to send."
        )
    return items


def _of_folder(folder: Path, defaults: Mapping[str, Any]) -> list[Item]:
    is_named = "problem" in defaults or "reference" in defaults
    names = _submissions_in(folder)
    if names and not is_named and all(len(name.parts) == 1 for name in names):
        raise KernelJudgeError(
            f"Name the problem with --problem, or put each file in a folder such as {folder / 'mixed_gemm'}. "
            "A KernelBench run has files named like level_1_problem_19_sample_0_kernel.py."
        )

    def item(name: Path) -> Item:
        if not is_named and len(name.parts) == 1:
            return Item(str(name), "null", "It is not in a folder that names its problem.")
        try:
            source = read_source(folder / name)
        except KernelJudgeError as error:
            return Item(str(name), "null", str(error))
        return Item(
            str(name),
            {**({} if is_named else {"problem": name.parent.as_posix()}), **defaults, "source": source},
        )

    return [item(name) for name in names]


def _submissions_in(folder: Path) -> list[Path]:
    """Says which files it leaves out, but for hidden ones and Python's caches."""
    names = [file.relative_to(folder) for file in sorted(folder.rglob("*")) if not file.is_dir()]
    names = [name for name in names if not any(part.startswith((".", "__pycache__")) for part in name.parts)]
    taken, skipped = list[Path](), list[Path]()
    for name in names:
        is_taken = name.suffix.lower() in _OF_SUBMISSIONS and not any(
            map(_NO_SUBMISSION.fullmatch, name.parts)
        )
        (taken if is_taken else skipped).append(name)
    note_skipped(skipped, "not a kernel or a reply in a .py, .md or .txt file")
    return taken


def _named_lines(file: Path) -> list[tuple[str, str]]:
    """Each item as JSON. One JSON list will do in place of JSON Lines, also as the API takes it."""
    if file.suffix.lower() == ".parquet":
        return [
            (f"row {number}", json.dumps(row, default=str)) for number, row in enumerate(read_parquet(file))
        ]
    lines = read_lines(file)
    match _parsed("\n".join(lines)):
        case list(listed) | {"submissions": list(listed)}:
            return [(f"item {number}", json.dumps(one)) for number, one in enumerate(listed)]
    return [(f"line {number}", line) for number, line in enumerate(lines, 1) if line.strip()]


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _of_line(line: str, defaults: Mapping[str, Any]) -> dict[str, Any] | str:
    """The options fill in what the line leaves out or sets to null. Their tags are added to its own."""
    if not isinstance(fields := _parsed(line), dict):
        return line
    if isinstance(fields.get("request"), dict):  # As `export` writes it.
        fields = {**fields["request"], "source": fields.get("source")}
    fields = {name: value for name, value in fields.items() if value is not None}
    has_own = "problem" in fields or "reference" in fields
    kept = {
        name: value for name, value in defaults.items() if not (has_own and name in ("problem", "reference"))
    }
    if isinstance(own_tags := fields.get("tags"), list):
        fields["tags"] = [*own_tags, *(tag for tag in defaults.get("tags", []) if tag not in own_tags)]
    return kept | fields | ({"fresh": True} if defaults.get("fresh") else {})
