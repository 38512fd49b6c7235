"""Reading Python files as editors save them, and writing files whole or not at all."""

import codecs
import io
import os
import tokenize
from pathlib import Path

from kerneljudge.errors import KernelJudgeError


def read_source(path: Path) -> str:
    """The file's text, without a byte-order mark and with plain line ends."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise KernelJudgeError(f"Cannot read {path}: {error.strerror}.") from error
    try:
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            encoding = "utf-16"  # What PowerShell's `>` writes.
        else:
            encoding, _ = tokenize.detect_encoding(io.BytesIO(data).readline)
        return io.TextIOWrapper(io.BytesIO(data), encoding).read()
    except (SyntaxError, UnicodeError) as error:
        raise KernelJudgeError(f"{path} is not UTF-8 text; save it as UTF-8. ({error})") from error


def write_whole(path: Path, content: str | bytes) -> None:
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(content.encode(errors="replace") if isinstance(content, str) else content)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise KernelJudgeError(f"Cannot write {path}: {error.strerror}.") from error
