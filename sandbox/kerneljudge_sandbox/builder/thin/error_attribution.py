"""Telling an error in the submission's own code from one that the real headers might not have given.

Doubt goes to the real headers: a wrong "gap" costs time, but a wrong "own error" would cost a verdict.
"""

import re

from kerneljudge_sandbox.builder.thin.cpp_scanner import only_code, words_of
from kerneljudge_sandbox.builder.thin.eligibility import Covered
from kerneljudge_sandbox.builder.thin.facade import USES_A_NAMESPACE, called_without_a_scope
from kerneljudge_sandbox.runtime.compiler_log import first_error

# As nvcc and GCC word them.
_QUOTED = "[\"'\u2018](\\w+)[\"'\u2019]"
_UNDEFINED = re.compile(
    rf"identifier {_QUOTED} is undefined"
    rf"|{_QUOTED} (?:was not declared|has not been declared|does not name a type)"
)
_NO_MEMBER = re.compile(rf"has no member (?:named )?{_QUOTED}|{_QUOTED} is not a member of")
_SYNTAX = re.compile(
    "expected (?:an? )?[\"'\u2018][;,(){}\\]]|expected initializer|missing (?:closing|terminating)"
    "|unrecognized token|stray "
)
_OF_PLAIN_FUNCTIONS = re.compile(
    r"too (?:few|many) arguments|is incompatible with parameter|no instance of function template"
    r"|has already been (?:declared|defined)|redefinition of|redeclaration of"
)
_OF_DECLARATIONS = re.compile("incomplete|ambiguous|constant|overload")
_LIBRARY = re.compile(
    r"\b(?:at|c10|torch|caffe2|py|pybind11|kerneljudge|std|thrust|cuda|detail)(?:::|[\"'\u2019])"
)
_PLACE = re.compile(r"(?:\S*/)?(main\.cpp|cuda\.cu)[:(](\d+).*?error[^:]*:(.*)")
_AFTER_THE_HEADERS = re.compile(r"(?:ptxas|nvcc fatal|nvlink)\b")


def is_own_error(log: str, files: dict[str, Covered], *, whole_standard_library: bool = False) -> bool:
    lines = first_error(log) or [""]
    if not (place := _PLACE.match(lines[0])) or place[1] not in files:
        return bool(_AFTER_THE_HEADERS.match(lines[0]))
    covered, number, message = files[place[1]], int(place[2]), place[3]
    if covered.facade is None or "No such file" in message:
        return True
    code = only_code(covered.source)
    if member := _NO_MEMBER.search(message):
        return not covered.index.has_word(member[1] or member[2], with_cuda=covered.uses_cuda_headers)
    if undefined := _UNDEFINED.search(message):
        macros = (macro.text for macro in covered.facade.macros_behind(code))
        return _is_unknown(undefined[1] or undefined[2], "\n".join([code, *macros]), covered)
    if "DeprecatedTypeProperties" in message and "ScalarType" in message:  # Dispatching on `x.type()`.
        return True
    # A type that is not declared can show as almost any error, with no word of its name.
    nearby = " ".join(code.split("\n")[max(number - 2, 0) : number])
    if USES_A_NAMESPACE.search(code) or ("std::" in nearby and not whole_standard_library):
        return False
    return not any(map(covered.index.is_only_in_real_headers, words_of(nearby))) and _is_plain(message, lines)


def _is_unknown(name: str, code: str, covered: Covered) -> bool:
    """A plain variable's name may well be that of a parameter or a member somewhere in the real headers."""
    if not covered.index.has_word(name, with_cuda=covered.uses_cuda_headers):
        return True
    is_scoped = USES_A_NAMESPACE.search(code) or f"::{name}" in code
    return not (is_scoped or name in called_without_a_scope(code) or covered.index.is_global(name))


def _is_plain(message: str, lines: list[str]) -> bool:
    """Whether it is about syntax, or about nothing of any library's."""
    if _SYNTAX.search(message):
        return True
    if _OF_PLAIN_FUNCTIONS.search(message):
        return not _LIBRARY.search(message)
    whole = " ".join(lines)
    return not (_OF_DECLARATIONS.search(message) or _LIBRARY.search(whole) or ".facade.h" in whole)
