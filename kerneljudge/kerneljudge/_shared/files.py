"""Reading files as editors save them, and writing files whole or not at all."""

import codecs
import contextlib
import io
import itertools
import os
import tokenize
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from kerneljudge.errors import KernelJudgeError

_UTF16 = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)  # What PowerShell's `>` writes.


def read_source(path: Path) -> str:
    """The file's text, without a byte-order mark and with plain line ends."""
    data = _read(path)
    try:
        if data.startswith(_UTF16):
            encoding = "utf-16"
        else:
            encoding, _ = tokenize.detect_encoding(io.BytesIO(data).readline)
        return io.TextIOWrapper(io.BytesIO(data), encoding).read()
    except (SyntaxError, UnicodeError) as error:
        raise KernelJudgeError(f"{path} is not UTF-8 text; save it as UTF-8. ({error})") from error


def read_lines(path: Path) -> list[str]:
    """Bytes that are not text spoil only their own line, in which they become lone surrogates."""
    data = _read(path)
    text = (
        data.decode("utf-16", "replace")
        if data.startswith(_UTF16)
        else data.decode("utf-8", "surrogateescape")
    )
    return [line.lstrip("\ufeff") for line in text.replace("\r\n", "\n").replace("\r", "\n").split("\n")]


def write_whole(path: Path, content: str | bytes) -> None:
    with writing_whole(path) as file:
        file.write(content.encode(errors="replace") if isinstance(content, str) else content)


@contextlib.contextmanager
def writing_whole(path: Path) -> Iterator[BinaryIO]:
    """An exception leaves the file as it was. A device or a pipe is written to, not replaced."""
    try:
        is_special = path.exists() and not path.is_file()
        with path.open("wb") if is_special else _replacing(path.resolve()) as file:
            yield file
    except OSError as error:
        raise KernelJudgeError(f"Cannot write {path}: {error.strerror}.") from error


def move_aside(file: Path) -> Path:
    """Renames `results.json` to `results.earlier.json`, or to the next such name that is free."""
    places = (file.with_stem(f"{file.stem}.earlier{number or ''}") for number in itertools.count())
    try:
        return file.rename(next(place for place in places if not place.exists()))
    except OSError as error:
        raise KernelJudgeError(f"Cannot move {file} aside: {error.strerror}.") from error


def read_parquet(path: Path) -> list[dict[str, Any]]:
    try:
        import pyarrow.parquet
    except ImportError:
        raise KernelJudgeError(f"Reading {path} needs pyarrow: pip install pyarrow") from None
    try:
        rows: list[dict[str, Any]] = pyarrow.parquet.read_table(pyarrow.BufferReader(_read(path))).to_pylist()
    except (ValueError, OSError) as error:
        raise KernelJudgeError(f"{path} cannot be read as Parquet: {error}") from error
    return rows


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with draft.open("wb") as file:
            yield file
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise KernelJudgeError(f"Cannot read {path}: {error.strerror}.") from error
