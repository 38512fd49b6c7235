"""Matching what a user calls a GPU against what its driver calls it."""

import re
from collections.abc import Iterable

ANY_GPU = "any GPU"


def find_hardware(wanted: str, names: Iterable[str]) -> str | None:
    """The name equal to `wanted`, or else the first that has all of its words, whatever their case."""
    matches = [name for name in names if _matches(name, wanted)]
    return next((name for name in matches if _words(name) == _words(wanted)), matches[0] if matches else None)


def full_name(wanted: str, names: Iterable[str]) -> str:
    """The name that `find_hardware` gives, or `wanted` as it is if there is none."""
    return find_hardware(wanted, names) or wanted


def suits(name: str, wanted: str, known: Iterable[str]) -> bool:
    """Whether `name` has the words. If they are all of a `known` name, no longer one will do."""
    words = _words(wanted)
    is_whole = any(words == _words(other) for other in known)
    return _matches(name, wanted) and (words == _words(name) or not is_whole)


def _matches(name: str, wanted: str) -> bool:
    words = _words(wanted)
    return name != "cpu" if words == _words(ANY_GPU) else bool(words) and words <= _words(name)


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z0-9]+", name.lower()))
