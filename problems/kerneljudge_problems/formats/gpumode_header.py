"""The `#!POPCORN` lines at the top of a GPU MODE submission."""

import itertools
import re
from dataclasses import dataclass

from kerneljudge.errors import KernelJudgeError

_DIRECTIVE = re.compile(r"(?:#|//)!POPCORN(?=\s|$)(.*)")


class InvalidHeader(KernelJudgeError):
    pass


@dataclass(frozen=True)
class Header:
    leaderboard: str | None
    gpus: list[str]
    source: str
    """The submission with `//` lines of its header made Python's comments."""


def read_header(source: str) -> Header:
    """The header is the unbroken run of comment lines at the top."""
    lines = source.lstrip("\ufeff").splitlines(keepends=True)
    head = list(itertools.takewhile(lambda line: line.startswith(("#", "//")), lines))
    found: dict[str, list[str]] = {}
    for number, line in enumerate(head, 1):
        if directive := _DIRECTIVE.match(line):
            word, *values = directive[1].split() or [""]
            key = "gpu" if word.lower() == "gpus" else word.lower()
            if fault := _fault(key, values, is_repeat=key in found):
                raise InvalidHeader(f"Line {number}, a POPCORN directive, {fault}.")
            found[key] = values
    if found:
        source = "".join([*(re.sub("^//", "#", line) for line in head), *lines[len(head) :]])
    return Header(next(iter(found.get("leaderboard", [])), None), found.get("gpu", []), source)


def _fault(key: str, values: list[str], *, is_repeat: bool) -> str | None:
    if key not in ("leaderboard", "gpu"):
        return f"has the key {key[:40]!r}; the keys are leaderboard, gpu and gpus"
    if is_repeat:
        return f"gives {key} a second time"
    return None if values else f"gives no value for {key}"
