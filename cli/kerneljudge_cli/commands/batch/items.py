"""Reading a batch's items from a folder, or from a JSON Lines or Parquet file.

An item that cannot be read is still sent, so that it keeps its position and is reported with the others.
"""

import contextlib
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kerneljudge import KernelJudgeError
from kerneljudge._shared.files import read_lines, read_parquet
from kerneljudge_cli.display import note_skipped
from kerneljudge_cli.submission_files import holds_entry_point, submission_fields

_SUBMISSION_SUFFIXES = (".py", ".cu", ".cpp", ".md", ".txt")
_LISTED_SUFFIXES = ".py, .cu, .cpp, .md or .txt"
_IGNORED_NAMES = re.compile(r"__.*|readme\..*|requirements.*\.txt|(.*[_.])?prompt\.(txt|md)", re.IGNORECASE)


@dataclass(frozen=True)
class InputItem:
    """One request of a batch, with where it came from."""

    name: str
    """The file, line or row that the item came from."""
    request: dict[str, Any] | str
    """The request's fields, or else text that is sent as it is, for the service to reject."""
    error: str | None = None
    """What is wrong with the item, if that is known better here than by the service."""


def read_items(path: Path, defaults: Mapping[str, Any]) -> list[InputItem]:
    """Returns the items at `path`. `defaults` are the request fields that the command's options give."""
    if path.is_dir():
        items = _read_folder(path, defaults)
    elif path.suffix in (".py", ".cu", ".cpp"):
        raise KernelJudgeError(f"{path} is one kernel. Send it with `submit`, or give its folder.")
    else:
        items = [InputItem(name, _request_from_line(line, defaults)) for name, line in _named_lines(path)]
    if not items:
        wanted = defaults.get("entry_point") or f"{_LISTED_SUFFIXES} file"
        raise KernelJudgeError(f"{path} has no {wanted if path.is_dir() else 'line'} to send.")
    return items


def _read_folder(folder: Path, defaults: Mapping[str, Any]) -> list[InputItem]:
    """Returns an item for each submission: a file or, with an entry point, a folder that has its file.

    Unless `defaults` names the problem, the subfolder in which the submission lies does.
    """
    has_problem = "problem" in defaults or "reference" in defaults
    entry_point = defaults.get("entry_point")
    names = list(_folders_with(entry_point, folder, Path())) if entry_point else _submissions_in(folder)
    if names and not has_problem and all(len(name.parts) <= 1 for name in names):
        raise KernelJudgeError(
            f"Name the problem with --problem, or put each file in a folder such as {folder / 'mixed_gemm'}. "
            "A KernelBench run has files named like level_1_problem_19_sample_0_kernel.py."
        )

    def item(name: Path) -> InputItem:
        if not has_problem and len(name.parts) == 1:
            return InputItem(str(name), "null", "It is not in a folder that names its problem.")
        try:
            code = submission_fields(folder / name, entry_point)
        except KernelJudgeError as error:
            return InputItem(str(name), "null", str(error))
        return InputItem(
            str(name),
            {**({} if has_problem else {"problem": name.parent.as_posix()}), **defaults, **code},
        )

    return [item(name) for name in names]


def _folders_with(entry_point: str, root: Path, name: Path) -> Iterator[Path]:
    """Yields the outermost folders under `root / name` that have the entry point's file."""
    if holds_entry_point(root / name, entry_point):
        yield name
        return
    for inner in sorted((root / name).iterdir()):
        if inner.is_dir() and not inner.is_symlink() and not inner.name.startswith("."):
            yield from _folders_with(entry_point, root, name / inner.name)


def _submissions_in(folder: Path) -> list[Path]:
    """Returns the submission files' relative paths. Reports what it skips, except hidden files and caches."""
    names = [file.relative_to(folder) for file in sorted(folder.rglob("*")) if not file.is_dir()]
    names = [name for name in names if not any(part.startswith((".", "__pycache__")) for part in name.parts)]
    taken, skipped = list[Path](), list[Path]()
    for name in names:
        is_taken = name.suffix.lower() in _SUBMISSION_SUFFIXES and not any(
            map(_IGNORED_NAMES.fullmatch, name.parts)
        )
        (taken if is_taken else skipped).append(name)
    note_skipped(skipped, f"not a kernel or a reply in a {_LISTED_SUFFIXES} file")
    return taken


def _named_lines(file: Path) -> list[tuple[str, str]]:
    """Returns the name and the JSON text of each item in a file.

    In place of JSON Lines, the file may hold one JSON list, or `{"submissions": [...]}` as the API takes it.
    """
    if file.suffix.lower() == ".parquet":
        return [
            (f"row {number}", json.dumps(row, default=str)) for number, row in enumerate(read_parquet(file))
        ]
    lines = read_lines(file)
    match _parse_json("\n".join(lines)):
        case list(listed) | {"submissions": list(listed)}:
            return [(f"item {number}", json.dumps(entry)) for number, entry in enumerate(listed)]
    return [(f"line {number}", line) for number, line in enumerate(lines, 1) if line.strip()]


def _parse_json(text: str) -> Any:
    """Returns the value of a JSON text, or None if it is not valid."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _request_from_line(line: str, defaults: Mapping[str, Any]) -> dict[str, Any] | str:
    """Returns a line's request fields, or the line itself if it is not a JSON object.

    `defaults` fill in the fields that the line leaves out or sets to null. Their tags are added to the
    line's.
    """
    if not isinstance(fields := _parse_json(line), dict):
        return line
    if isinstance(fields.get("request"), dict):  # As `export` writes it.
        fields = {**fields["request"], "source": fields.get("source")}
    fields = {name: value for name, value in fields.items() if value is not None}
    match fields.get("files"):  # Parquet has either a column for each path in any row, or a list of pairs.
        case dict(files):
            fields["files"] = {path: text for path, text in files.items() if text is not None}
        case list(pairs):
            with contextlib.suppress(TypeError, ValueError):
                fields["files"] = dict(pairs)
    names_own_problem = "problem" in fields or "reference" in fields
    applicable = {
        name: value
        for name, value in defaults.items()
        if not (names_own_problem and name in ("problem", "reference"))
    }
    if isinstance(own_tags := fields.get("tags"), list):
        fields["tags"] = [*own_tags, *(tag for tag in defaults.get("tags", []) if tag not in own_tags)]
    return applicable | fields | ({"fresh": True} if defaults.get("fresh") else {})
