"""Reading a submission from a file or a folder, as the fields of a request."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kerneljudge import KernelJudgeError
from kerneljudge._shared.files import read_source
from kerneljudge.models.files import (
    COMPILED_SUFFIXES,
    MAX_FILES,
    MAX_FILES_CHARS,
    SUBMISSION_FILE,
    EntryPoint,
)
from kerneljudge_cli.display import note_skipped
from kerneljudge_problems.formats.sol.solutions import read_solution

_SENT_SUFFIXES = (".py", *COMPILED_SUFFIXES, ".cuh", ".h", ".hh", ".hpp", ".inc", ".inl", ".ptx", ".json")
_USUAL_NAMES = (SUBMISSION_FILE, "solution.py", "model_new.py")
_MAX_BYTES_PER_CHAR = 4
_DEFINES_A_MODULE = re.compile(r"\b(?:PYBIND11_MODULE|TVM_FFI_DLL_EXPORT\w*)\s*\(")


def submission_fields(path: Path, entry_point: str | None = None) -> dict[str, Any]:
    """Returns the `source`, or the `files`, of the submission at `path`, with its `entry_point` if any.

    A JSON file is a Solution of SOL-ExecBench or flashinfer-bench, which also says how it is called.
    """
    if path.is_dir():
        files = _read_folder(path)
        return {"files": files, "entry_point": entry_point or _entry_file(path, files)}
    if path.suffix.lower() == ".json":
        return read_solution(path).request_fields(path.parent) | (
            {"entry_point": entry_point} if entry_point else {}
        )
    if entry_point is None and path.suffix.lower() in COMPILED_SUFFIXES:
        entry_point = re.sub(r"\W", "_", path.stem, flags=re.ASCII) + path.suffix.lower()
    return {"source": read_source(path)} | ({"entry_point": entry_point} if entry_point else {})


def holds_entry_point(folder: Path, entry_point: str) -> bool:
    """Returns whether the folder has the file that the entry point names."""
    return (folder / EntryPoint.parse(entry_point).path).is_file()


def _read_folder(folder: Path) -> dict[str, str]:
    sent, skipped, size_bytes = list[Path](), list[Path](), 0
    for name in _visible_files(folder):
        if name.suffix not in _SENT_SUFFIXES:
            skipped.append(name)
            continue
        if not (file := (folder / name).resolve()).is_relative_to(folder.resolve()) or not file.is_file():
            raise KernelJudgeError(f"{folder / name} is not a file inside {folder}. Put a copy there.")
        sent.append(name)
        size_bytes += file.stat().st_size
        if len(sent) > MAX_FILES or size_bytes > _MAX_BYTES_PER_CHAR * MAX_FILES_CHARS:
            raise KernelJudgeError(
                f"{folder} is too large: a submission can have at most {MAX_FILES} files, with "
                f"{MAX_FILES_CHARS:,} characters in all."
            )
    note_skipped(skipped, "not code or JSON")
    return {name.as_posix(): read_source(folder / name) for name in sent}


def _visible_files(folder: Path) -> Iterator[Path]:
    """Yields the relative path of everything but folders, hidden files and Python's caches."""
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__pycache__")))
        links = [name for name in folders if Path(parent, name).is_symlink()]  # These are not followed.
        names = (name for name in sorted(files + links) if not name.startswith("."))
        yield from (Path(parent, name).relative_to(folder) for name in names)


def _entry_file(folder: Path, files: dict[str, str]) -> str:
    """Returns the file to judge, or raises if the folder leaves that in doubt."""
    python = [path for path in files if path.endswith(".py")]
    compiled = [path for path in files if path.endswith(COMPILED_SUFFIXES)]
    choices = (
        [path for path in _USUAL_NAMES if path in files]
        or [path for path in python if re.search(r"(?m)^class ModelNew\b", files[path])]
        or python
        or [path for path in compiled if _DEFINES_A_MODULE.search(files[path])]
        or compiled
    )
    if not choices:
        raise KernelJudgeError(f"{folder} has no Python, C++ or CUDA file.")
    if len(choices) > 1:
        raise KernelJudgeError(
            f"Any of {', '.join(choices)} could be the file to judge in {folder}. Name it with --entry-point."
        )
    return choices[0]
