"""Attribution of a thin build's error: to the submission's code, or possibly to the facade.

A doubtful error is tried again with the real headers. Wrongly blaming the facade only costs time, but wrongly
blaming the submission gives a wrong verdict.
"""

import os
import re

from kerneljudge_sandbox.builder.thin.eligibility import ThinSource
from kerneljudge_sandbox.builder.thin.facade import USES_A_NAMESPACE, called_without_a_scope
from kerneljudge_sandbox.runtime.compiler_log import first_error
from kerneljudge_sandbox.runtime.cpp_scanner import only_code, words_of

# These patterns follow the wording of nvcc and of GCC.
_QUOTED = "[\"'\u2018](\\w+)[\"'\u2019]"
_UNDEFINED = re.compile(
    rf"identifier {_QUOTED} is undefined"
    rf"|{_QUOTED} (?:was not declared|has not been declared|does not name a type)"
)
_NO_MEMBER = re.compile(rf"has no member (?:named )?{_QUOTED}|{_QUOTED} is not a member of")
_GLOBAL_CLASS = re.compile(r"\b(?:class|struct) \"?(\w+)[\"'\u2019] has no member")
# Only headers that the facade does not replace add atomics, apart from those for the 16-bit floats.
_NO_SUCH_ATOMIC = re.compile(
    r'no instance of overloaded function "atomic[A-Z]\w*" matches the argument list\s+'
    r"argument types are: \((?:\w+ )*(?:float|double|int|u?int\d+_t|long|short|bool) \*,"
)
_ARGUMENT_TYPES = re.compile(r"more than one instance of overloaded .*argument types are: (\(.*?\))")
_SYNTAX = re.compile(
    "expected (?:an? )?[\"'\u2018][;,(){}\\]]|expected initializer|missing (?:closing|terminating)"
    "|unrecognized token|stray "
)
_PLAIN_FUNCTION_ERROR = re.compile(
    r"too (?:few|many) arguments|is incompatible with parameter|no instance of function template"
    r"|has already been (?:declared|defined)|redefinition of|redeclaration of"
)
_DECLARATION_ERROR = re.compile("incomplete|ambiguous|constant|overload")
_LIBRARY = re.compile(
    r"\b(?:at|c10|torch|caffe2|py|pybind11|kerneljudge|std|thrust|cuda|detail)(?:::|[\"'\u2019])"
)
_LOCATION = re.compile(r"([^\s:(]+)[:(](\d+).*?error[^:]*:(.*)")
_AFTER_THE_HEADERS = re.compile(r"(?:ptxas|nvcc fatal|nvlink)\b")


def is_own_error(log: str, sources: list[ThinSource], *, whole_standard_library: bool = False) -> bool:
    """Whether the log's first error is certain to occur with the real headers too.

    The paths in the log must be relative to the build's folder.
    """
    lines = first_error(log) or [""]
    place = _LOCATION.match(lines[0])
    path = os.path.normpath(place[1]) if place else ""
    if not place or not (including := [source for source in sources if path in source.files]):
        return bool(_AFTER_THE_HEADERS.match(lines[0]))
    number = int(place[2])
    nearby = " ".join(only_code(including[0].files[path]).split("\n")[max(number - 2, 0) : number])
    return all(_is_own_in(source, place[3], lines, nearby, whole_standard_library) for source in including)


def _is_own_in(
    thin_source: ThinSource, message: str, lines: list[str], nearby: str, whole_standard_library: bool
) -> bool:
    """Whether the error is certain if it arose in that source. `nearby` is the code at its place."""
    if thin_source.facade is None or "No such file" in message:
        return True
    code = only_code(thin_source.source)
    if member := _NO_MEMBER.search(message):
        return _is_about_a_real_class(message, code, thin_source) or not thin_source.index.has_word(
            member[1] or member[2], with_cuda=thin_source.uses_cuda_headers
        )
    if undefined := _UNDEFINED.search(message):
        macros = (macro.text for macro in thin_source.facade.macros_used_by(code))
        return _is_unknown(undefined[1] or undefined[2], "\n".join([code, *macros]), thin_source)
    if "DeprecatedTypeProperties" in message and "ScalarType" in message:  # Dispatching on `x.type()`.
        return True
    if _no_overload_could_help(" ".join(lines)):
        return True
    # An undeclared type can cause almost any error, and the message may not name it.
    if USES_A_NAMESPACE.search(code) or ("std::" in nearby and not whole_standard_library):
        return False
    return not any(map(thin_source.index.is_only_in_real_headers, words_of(nearby))) and _is_plain(
        message, lines
    )


def _is_about_a_real_class(message: str, code: str, thin_source: ThinSource) -> bool:
    """Whether the class that lacks a member is CUDA's or the system's, as in `blockIdx.w`.

    The facade's classes are all in namespaces, but one of the submission's could inherit from them.
    """
    if not (owner := _GLOBAL_CLASS.search(message)) or _LIBRARY.search(message):
        return False
    is_defined_here = re.search(rf"\b(?:struct|class)\s+{owner[1]}\b", code)
    return not is_defined_here and thin_source.index.is_global(owner[1])


def _no_overload_could_help(error: str) -> bool:
    """Whether a call fails whatever overloads the real headers add.

    So it is with an atomic that CUDA lacks, as `atomicMax` of floats, and when two functions match exactly.
    """
    if ".facade.h" in error:
        return False
    if types := _ARGUMENT_TYPES.search(error):
        return len(re.findall(rf'function "(?:std::)?\w+{re.escape(types[1])}"', error)) > 1
    return bool(_NO_SUCH_ATOMIC.search(error)) and not _LIBRARY.search(error)


def _is_unknown(name: str, code: str, thin_source: ThinSource) -> bool:
    """Whether an undefined name would be undefined with the real headers too.

    Occurring in them is not enough: a variable may share its name with some parameter or member there.
    """
    if not thin_source.index.has_word(name, with_cuda=thin_source.uses_cuda_headers):
        return True
    is_scoped = USES_A_NAMESPACE.search(code) or f"::{name}" in code
    return not (is_scoped or name in called_without_a_scope(code) or thin_source.index.is_global(name))


def _is_plain(message: str, lines: list[str]) -> bool:
    """Whether the error is about syntax, or involves no library."""
    if _SYNTAX.search(message):
        return True
    if _PLAIN_FUNCTION_ERROR.search(message):
        return not _LIBRARY.search(message)
    whole = " ".join(lines)
    return not (_DECLARATION_ERROR.search(message) or _LIBRARY.search(whole) or ".facade.h" in whole)
