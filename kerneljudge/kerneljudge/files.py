"""Reading files as editors save them, and writing files whole or not at all."""

import codecs
import contextlib
import io
import os
import tokenize
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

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
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                yield file
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise KernelJudgeError(f"Cannot write {path}: {error.strerror}.") from error


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise KernelJudgeError(f"Cannot read {path}: {error.strerror}.") from error
