"""Parsing the `#!POPCORN` lines at the top of a GPU MODE submission."""

import itertools
import re
from dataclasses import dataclass

from kerneljudge.errors import KernelJudgeError

_DIRECTIVE = re.compile(r"(?:#|//)!POPCORN(?=\s|$)(.*)")


class InvalidHeader(KernelJudgeError):
    """The error raised for a `#!POPCORN` line with an unknown key, a repeated key or no value."""


@dataclass(frozen=True)
class Header:
    """The leaderboard and the GPUs that a submission's header names."""

    leaderboard: str | None
    gpus: list[str]
    source: str
    """The submission, with its header's `//` comments turned into Python comments."""


def read_header(source: str) -> Header:
    """Parses a submission's header, which is the unbroken run of comment lines at its top."""
    lines = source.lstrip("\ufeff").splitlines(keepends=True)
    head = list(itertools.takewhile(lambda line: line.startswith(("#", "//")), lines))
    directives: dict[str, list[str]] = {}
    for number, line in enumerate(head, 1):
        if directive := _DIRECTIVE.match(line):
            word, *values = directive[1].split() or [""]
            key = "gpu" if word.lower() == "gpus" else word.lower()
            if error := _directive_error(key, values, is_repeat=key in directives):
                raise InvalidHeader(f"Line {number}, a POPCORN directive, {error}.")
            directives[key] = values
    if directives:
        source = "".join([*(re.sub("^//", "#", line) for line in head), *lines[len(head) :]])
    return Header(next(iter(directives.get("leaderboard", [])), None), directives.get("gpu", []), source)


def _directive_error(key: str, values: list[str], *, is_repeat: bool) -> str | None:
    """Returns what is wrong with a directive, or None if it is valid."""
    if key not in ("leaderboard", "gpu"):
        return f"has the key {key[:40]!r}; the keys are leaderboard, gpu and gpus"
    if is_repeat:
        return f"gives {key} a second time"
    return None if values else f"gives no value for {key}"
