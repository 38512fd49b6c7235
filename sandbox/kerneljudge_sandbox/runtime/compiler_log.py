"""Turning a compiler's log into a message for the submission's author. Nothing here decides a verdict."""

import difflib
import re

from kerneljudge_sandbox.runtime.tracebacks import MAX_TEXT_CHARS, SUBMISSION_FILE, printable

COMPILED_FILES = ("main.cpp", "cuda.cu")

_ERROR = re.compile(r"(?:\berror|\bfatal)(?: #[\w-]+)? *:|undefined reference|cannot find -l")
_LOCATION = re.compile(r"\b(main\.cpp|cuda\.cu)(?::(\d{1,7})(?::\d+)?|\((\d{1,7})\))")
_QUOTED_CODE = re.compile(r" *\d* \| | {2,}")
_MAX_LINE_CHARS = 400
_CONTEXT_LINES = 30


def describe_build_log(log: str) -> str:
    """The log from its first error on, without ninja's command lines."""
    lines = _messages(log)
    if (first := _find_first_error(lines)) is None:
        return printable(log[-MAX_TEXT_CHARS:])
    # For an error inside a header, an earlier line names the place in the submission that led to it.
    leading = [line for line in lines[:first] if _LOCATION.search(line) and "required from" in line]
    cause = [] if _LOCATION.search(lines[first]) else leading[-1:]
    return printable("\n".join([lines[first], *cause, *lines[first + 1 :]])[:MAX_TEXT_CHARS])


def first_error(log: str) -> list[str]:
    """The lines of the log's first error, with its notes and quoted code. Empty if there is no error."""
    lines = _messages(log)
    if (first := _find_first_error(lines)) is None:
        return []
    return [lines[first], *lines[first + 1 :][: _find_first_error(lines[first + 1 :])]]


def locate_in_submission(log: str, compiled: dict[str, str], submission: str) -> str:
    """The log, with the submission's line number put before each location in a compiled file."""
    submitted = [line.strip() for line in submission.split("\n")]

    def relocate(location: re.Match[str]) -> str:
        lines = [line.strip() for line in compiled.get(location[1], "").split("\n")]
        found = _find_line(lines, int(location[2] or location[3]) - 1, submitted)
        return location[0] if found is None else f"{SUBMISSION_FILE}, line {found + 1} ({location[0]})"

    return _LOCATION.sub(relocate, log)


def _messages(log: str) -> list[str]:
    """The log's lines without ninja's own.

    ninja prints each command after its number, and again after the line that says that it failed.
    """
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
    """The index of the submitted line that became `lines[index]`, or None.

    It is matched by its text and that of the lines around it, since the source string may have been formatted
    or joined from pieces.
    """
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
            for step in range(-_CONTEXT_LINES, _CONTEXT_LINES + 1)
            if 0 <= index + step < len(lines) and 0 <= number + step < len(submitted)
        )

    return max(candidates[:500], key=agreement, default=None)


def _unbraced(line: str) -> str:
    """The line as it is, and as an f-string would give it."""
    return line + "\n" + line.replace("{{", "{").replace("}}", "}")
