"""Joining a source file with those of the build's own files that it includes, to read them as one."""

import os
import re
from collections.abc import Mapping

from kerneljudge_sandbox.runtime.cpp_scanner import DIRECTIVE, includes_in, only_code


def joined(path: str, files: Mapping[str, str]) -> tuple[str, list[str]]:
    """The file's text with each of `files` put where it is first included, and the paths of all in it.

    It is only for reading. The compiler gets the separate files.
    """
    parts: list[str] = []

    def expand(part: str, text: str) -> str:
        parts.append(part)
        pieces, position = [], 0
        for header, start, end in includes_in(text):
            if found := _find(header, part, files):
                pieces += [
                    text[position:start],
                    "" if found in parts else expand(found, _unguarded(files[found])),
                ]
                position = end
        return "".join([*pieces, text[position:], "\n"])

    return expand(path, files[path]), parts


def _find(header: str, including: str, files: Mapping[str, str]) -> str | None:
    """The file that an include means: the one beside the including file, or else one in any folder."""
    beside = os.path.normpath(os.path.join(os.path.dirname(including), header))
    ending = "/" + re.sub(r"^(\.\./)*", "", os.path.normpath(header))
    return beside if beside in files else next((path for path in files if path.endswith(ending)), None)


def _unguarded(header: str) -> str:
    """The header without its include guard, inside which nothing is really conditional."""
    directives = list(DIRECTIVE.finditer(only_code(header)))
    match [(directive[1], directive[2].split()[:1]) for directive in directives]:
        case [("ifndef", guard), ("define", defined), *_, ("endif", _)] if guard == defined:
            return header[directives[1].end() : directives[-1].start()]
    return header
