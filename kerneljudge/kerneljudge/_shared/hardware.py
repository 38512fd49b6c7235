"""Matching a user's name for a GPU, such as "h100", against the name that its driver reports."""

import re
from collections.abc import Iterable

ANY_GPU = "any GPU"
"""The hardware name that matches every GPU, but not the CPU."""


def find_hardware(wanted: str, names: Iterable[str]) -> str | None:
    """Returns the name that equals `wanted`, or else the first that has all of its words. Case is ignored."""
    matches = [name for name in names if _matches(name, wanted)]
    return next((name for name in matches if _words(name) == _words(wanted)), matches[0] if matches else None)


def full_name(wanted: str, names: Iterable[str]) -> str:
    """Returns the name that `find_hardware` finds, or `wanted` itself if it finds none."""
    return find_hardware(wanted, names) or wanted


def satisfies(name: str, wanted: str, known: Iterable[str]) -> bool:
    """Returns whether the hardware `name` satisfies a request for `wanted`, by having all of its words.

    If `wanted` is the whole name of some `known` hardware, only that matches: a request for "NVIDIA H100"
    then does not go to an "NVIDIA H100 PCIe".
    """
    words = _words(wanted)
    is_full_name = any(words == _words(other) for other in known)
    return _matches(name, wanted) and (words == _words(name) or not is_full_name)


def _matches(name: str, wanted: str) -> bool:
    words = _words(wanted)
    return name != "cpu" if words == _words(ANY_GPU) else bool(words) and words <= _words(name)


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z0-9]+", name.lower()))
