"""The items of a folder or a JSON Lines file. One that cannot be read keeps its position."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kerneljudge import KernelJudgeError
from kerneljudge.files import read_lines, read_source


@dataclass(frozen=True)
class Item:
    name: str
    """Its file or line."""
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
        items = _of_file(read_lines(path), defaults)
    if not items:
        raise KernelJudgeError(f"{path} has no {'.py file' if path.is_dir() else 'line'} to send.")
    return items


def _of_folder(folder: Path, defaults: Mapping[str, Any]) -> list[Item]:
    names = [file.relative_to(folder) for file in sorted(folder.rglob("*.py"))]
    names = [name for name in names if not any(part.startswith((".", "__")) for part in name.parts)]
    is_named = "problem" in defaults or "reference" in defaults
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


def _of_file(lines: list[str], defaults: Mapping[str, Any]) -> list[Item]:
    """One JSON list will do in place of JSON Lines, also as the API takes it."""
    match _parsed("\n".join(lines)):
        case list(listed) | {"submissions": list(listed)}:
            named = [(f"item {number}", json.dumps(one)) for number, one in enumerate(listed)]
        case _:
            named = [(f"line {number}", line) for number, line in enumerate(lines, 1) if line.strip()]
    return [Item(name, _of_line(line, defaults)) for name, line in named]


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _of_line(line: str, defaults: Mapping[str, Any]) -> dict[str, Any] | str:
    if not isinstance(fields := _parsed(line), dict):
        return line
    if isinstance(fields.get("request"), dict):  # As `export` writes it.
        fields = {**fields["request"], "source": fields.get("source")}
    has_own = fields.get("problem") is not None or fields.get("reference") is not None
    kept = {
        name: value for name, value in defaults.items() if not (has_own and name in ("problem", "reference"))
    }
    return kept | fields | ({"fresh": True} if defaults.get("fresh") else {})
