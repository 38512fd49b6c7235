"""Turning a compiler's log into text for whoever wrote the code. Nothing here picks a verdict."""

import difflib
import re

from kerneljudge_sandbox.runtime.tracebacks import MAX_TEXT_CHARS, SUBMISSION_FILE, printable

COMPILED_FILES = ("main.cpp", "cuda.cu")

_ERROR = re.compile(r"(?:\berror|\bfatal)(?: #[\w-]+)? *:|undefined reference|cannot find -l")
_PLACE = re.compile(r"\b(main\.cpp|cuda\.cu)(?::(\d{1,7})(?::\d+)?|\((\d{1,7})\))")
_QUOTED_CODE = re.compile(r" *\d* \| | {2,}")
_MAX_LINE_CHARS = 400
_NEIGHBOURS = 30


def describe_build_log(log: str) -> str:
    """The log from its first error on, without ninja's command lines."""
    lines = _messages(log)
    if (first := _find_first_error(lines)) is None:
        return printable(log[-MAX_TEXT_CHARS:])
    # An error inside a header names the submission's line before it, as what led there.
    leading = [line for line in lines[:first] if _PLACE.search(line) and "required from" in line]
    cause = [] if _PLACE.search(lines[first]) else leading[-1:]
    return printable("\n".join([lines[first], *cause, *lines[first + 1 :]])[:MAX_TEXT_CHARS])


def first_error(log: str) -> list[str]:
    """Its lines, with the notes and the quoted code that follow it. Empty if there is no error."""
    lines = _messages(log)
    if (first := _find_first_error(lines)) is None:
        return []
    return [lines[first], *lines[first + 1 :][: _find_first_error(lines[first + 1 :])]]


def locate_in_submission(log: str, compiled: dict[str, str], submission: str) -> str:
    """Puts the submitted file's line before each line number of a file that was compiled."""
    submitted = [line.strip() for line in submission.split("\n")]

    def relocate(place: re.Match[str]) -> str:
        lines = [line.strip() for line in compiled.get(place[1], "").split("\n")]
        found = _find_line(lines, int(place[2] or place[3]) - 1, submitted)
        return place[0] if found is None else f"{SUBMISSION_FILE}, line {found + 1} ({place[0]})"

    return _PLACE.sub(relocate, log)


def _messages(log: str) -> list[str]:
    """ninja prints each command after its number, and again after the line that says that it failed."""
    lines = log.splitlines()
    return [
        line[:_MAX_LINE_CHARS]
        for before, line in zip(["", *lines], lines, strict=False)
        if not before.startswith("FAILED: ")
        and not re.match(r"ninja: |FAILED: |.*\[\d+/\d+\] \S*(c\+\+|nvcc)", line)
    ]


def _find_first_error(lines: list[str]) -> int | None:
    errors = (n for n, line in enumerate(lines) if _ERROR.search(line) and not _QUOTED_CODE.match(line))
    return next(errors, None)


def _find_line(lines: list[str], index: int, submitted: list[str]) -> int | None:
    """By its text and its neighbours', since the string may have been formatted or joined from pieces."""
    if not 0 <= index < len(lines) or not (wanted := lines[index]):
        return None
    candidates = [number for number, line in enumerate(submitted) if wanted in _unbraced(line)]
    if not candidates:
        similar = difflib.get_close_matches(wanted, submitted, n=3, cutoff=0.7)
        candidates = [number for number, line in enumerate(submitted) if line in similar]

    def agreement(number: int) -> float:
        return sum(
            difflib.SequenceMatcher(None, lines[index + step], submitted[number + step]).quick_ratio()
            / (1 + abs(step))
            for step in range(-_NEIGHBOURS, _NEIGHBOURS + 1)
            if 0 <= index + step < len(lines) and 0 <= number + step < len(submitted)
        )

    return max(candidates[:500], key=agreement, default=None)


def _unbraced(line: str) -> str:
    """The line as it is, and as an f-string would give it."""
    return line + "\n" + line.replace("{{", "{").replace("}}", "}")
