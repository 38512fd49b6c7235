"""Reading text files as editors save them, and writing files atomically."""

import codecs
import contextlib
import io
import itertools
import json
import os
import tokenize
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from kerneljudge.errors import KernelJudgeError


def read_source(path: Path) -> str:
    """Returns a file's text, with no byte-order mark and with "\\n" as its line end.

    It decodes as Python does, and also reads UTF-16, which is what PowerShell's `>` writes. Stored problem
    files may be in either.
    """
    data = _read_bytes(path)
    try:
        is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        encoding = "utf-16" if is_utf16 else tokenize.detect_encoding(io.BytesIO(data).readline)[0]
        return io.TextIOWrapper(io.BytesIO(data), encoding).read()
    except (SyntaxError, UnicodeError) as error:
        raise KernelJudgeError(f"{path} is not UTF-8 text; save it as UTF-8. ({error})") from error


def as_read_from_file(text: str) -> str:
    """Returns text from elsewhere as `read_source` would, so that a problem has one version from both."""
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def read_lines(path: Path) -> list[str]:
    """Returns the lines of a JSON Lines file. Bytes that are not text spoil only their own line."""
    data = _read_bytes(path)
    encoding = json.detect_encoding(data)
    errors = "surrogateescape" if encoding.startswith("utf-8") else "replace"
    text = io.TextIOWrapper(io.BytesIO(data), encoding, errors).read()
    # Files that were joined with `cat` have a byte-order mark wherever one of them began.
    return [line.lstrip("\ufeff") for line in text.split("\n")]


def write_atomically(path: Path, content: str | bytes) -> None:
    """Writes a file atomically: a failure leaves the earlier file as it was. Text is written as UTF-8."""
    with open_atomically(path) as file:
        file.write(content.encode(errors="replace") if isinstance(content, str) else content)


@contextlib.contextmanager
def open_atomically(path: Path) -> Iterator[BinaryIO]:
    """Yields a binary file that replaces `path` when the block ends. An exception leaves `path` as it was.

    A device or a pipe is written to directly, and not replaced.
    """
    try:
        is_special = path.exists() and not path.is_file()
        with path.open("wb") if is_special else _replacing(path.resolve()) as file:
            yield file
    except OSError as error:
        raise KernelJudgeError(f"Cannot write {path}: {error.strerror}.") from error


def move_aside(file: Path) -> Path:
    """Renames `results.json` to `results.earlier.json`, or the next such free name, and returns that path."""
    backups = (file.with_stem(f"{file.stem}.earlier{number or ''}") for number in itertools.count())
    try:
        return file.rename(next(backup for backup in backups if not backup.exists()))
    except OSError as error:
        raise KernelJudgeError(f"Cannot move {file} aside: {error.strerror}.") from error


def read_parquet(path: Path) -> list[dict[str, Any]]:
    """Returns the rows of a Parquet file. It needs the optional dependency pyarrow."""
    try:
        import pyarrow.parquet
    except ImportError:
        raise KernelJudgeError(f"Reading {path} needs pyarrow: pip install pyarrow") from None
    try:
        rows: list[dict[str, Any]] = pyarrow.parquet.read_table(
            pyarrow.BufferReader(_read_bytes(path))
        ).to_pylist()
    except (ValueError, OSError) as error:
        raise KernelJudgeError(f"{path} cannot be read as Parquet: {error}") from error
    return rows


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """Yields a temporary file beside `path`, and renames it to `path` if the block succeeds."""
    temporary = path.with_name(f".{path.name}.{os.getpid()}")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with temporary.open("wb") as file:
            yield file
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def _read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise KernelJudgeError(f"Cannot read {path}: {error.strerror}.") from error
