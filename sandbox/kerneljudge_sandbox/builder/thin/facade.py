"""The facade: a header, generated for one source file, with only the parts of torch that the file names.

A name is declared with all of its overloads or with none, so a call means what it would with the real
headers.
"""

import functools
import re
from collections import defaultdict
from collections.abc import Iterable

from kerneljudge_sandbox.builder.thin.index import Declaration, HeaderIndex
from kerneljudge_sandbox.runtime.cpp_scanner import only_code, own_macros, words_of

FACADE_FILE = "kerneljudge.facade.h"
USES_A_NAMESPACE = re.compile(r"\bnamespace\s+(?:::)?(?:at|c10|torch|caffe2|std|py|pybind11)\b")

_MEMBER = re.compile(r"(?:\.|->|::)\s*(?:template\s+)?(\w+)")
_STD_NAME = re.compile(r"\bstd::(\w+)")
_QUALIFIED = re.compile(r"::\s*(\w+)")
_CALLED = re.compile(r"(?<![\w.])(?<!->)(?<!::)(\w+)\s*\(")

_LIGHT_HEADERS = (
    "assert.h ctype.h errno.h float.h inttypes.h limits.h math.h stdarg.h stddef.h stdio.h stdlib.h string.h "
    "time.h cmath cstdlib"
).split()
# Each of these adds a tenth to a third to a build's time, so it is included only if its words are used.
_STANDARD_HEADERS = {
    "vector": r"vector",
    "string": r"string|to_string|sto[ifdl]",
    "string_view": r"string_view",
    "stdexcept": r"(runtime|logic|domain)_error|invalid_argument|out_of_range|exception",
    "tuple": r"(make_)?tuple|tie",
    "array": r"array",
    "algorithm": r"clamp|sort|fill|reverse|m(in|ax)_element",
    "iostream": r"cout|cerr|endl",
    "sstream": r"o?stringstream",
}
_HALF_TYPES = re.compile(r"(?i)\w*(half|bfloat)\w*")
_REAL_HALF_HEADERS = re.compile(r"c10/util/(Half|BFloat16)(-math)?\.h")
_CUDA_HEADERS = {"cublas_v2.h": r"(?i)cublas\w*", "cublasLt.h": r"cublasLt\w*"}


class Facade:
    """The generator of the facade for a file that includes the given layers of torch's headers."""

    def __init__(self, index: HeaderIndex, layers: set[str]) -> None:
        self._index = index
        self._layers = layers
        self._own_code = re.sub(r"#include.*", "", only_code(index.template))
        self._by_name: dict[str, list[int]] = defaultdict(list)
        for number, declaration in enumerate(index.declarations):
            if declaration.layer in layers:
                self._by_name[declaration.name].append(number)

    def offers(self, name: str) -> bool:
        """Whether the facade can declare the name."""
        return name in self._by_name or name in self._other_names

    @functools.cached_property
    def _other_names(self) -> set[str]:
        enums = (d.text for d in self._index.declarations if d.kind == "early" and "enum " in d.text)
        return words_of(" ".join([self._own_code, *enums]))

    def macros_used_by(self, code: str) -> list[Declaration]:
        """The torch macros that the code uses, directly or through other macros."""
        found: set[int] = set()
        waiting = words_of(code) - own_macros(code)
        while waiting:
            for number in self._by_name.get(waiting.pop(), []):
                if self._index.declarations[number].kind == "macro" and number not in found:
                    found.add(number)
                    waiting |= words_of(only_code(self._index.declarations[number].text))
        return [self._index.declarations[number] for number in sorted(found)]

    def write(self, source: str, *, whole_standard_library: bool) -> str:
        """The text of the facade for a source."""
        macros = self.macros_used_by(only_code(source))
        code = only_code("\n".join([source, *(macro.text for macro in macros)]))
        of_torch = _STD_NAME.sub(" ", code)
        chosen = self._choose(of_torch)
        wants_all = whole_standard_library or re.search(r"\busing\s+namespace\s+std\b", code)
        asked = {*_STD_NAME.findall(code), *_standard_types(chosen, set(_MEMBER.findall(of_torch)))}
        # Such a literal becomes a device through `std::string`.
        if re.search(r'"(?:cpu|cuda)(?::\d+)?"', source):
            asked.add("string")
        standard = self._standard_headers(None if wants_all else asked)
        return self.render([*chosen, *macros], standard, words_of(code))

    def render(self, declarations: Iterable[Declaration], standard: list[str], words: set[str]) -> str:
        """The template, with the declarations in place of its FROM_TORCH markers.

        `standard` lists the standard headers to include, and `words` decides which real headers are included.
        """
        copied: dict[str, list[str]] = defaultdict(list)
        for scope, _, kind, _, text in declarations:
            if kind in ("early", "late"):
                copied[kind].append(f"namespace {scope} {{ {text} }}")
            else:
                copied[scope or "macros"].append(text)
        real = self._real_headers(words)
        accessors = ["accessors"] if any("TensorAccessor" in header for header in real) else []
        lines = ["#pragma once", "#pragma GCC system_header"]
        lines += (
            f"#define KERNELJUDGE_HAS_{name}" for name in (*sorted(self._layers), *standard, *accessors)
        )
        light = (header for header in _LIGHT_HEADERS if self._index.files.get(header) in self._layers)
        lines += (f"#include <{header}>" for header in (*light, *standard, *real))
        lines.append(
            re.sub(r"FROM_TORCH\(([\w:]+)\)", lambda place: "\n".join(copied[place[1]]), self._index.template)
        )
        return "\n".join(lines)

    def _choose(self, code: str) -> list[Declaration]:
        """The declarations that the code names, those that are used without a name, and what they need."""
        declarations = self._index.declarations
        chosen: set[int] = set()
        waiting = [*self._by_name[""], *self._named_in(code, anywhere=bool(USES_A_NAMESPACE.search(code)))]
        # `std::string` must not bring in `c10::string`, and with it a header that only that alias needs.
        own_code = _STD_NAME.sub(" ", self._own_code)
        waiting += (n for n in self._named_in(own_code, anywhere=False) if declarations[n].kind == "early")
        while waiting:
            if (number := waiting.pop()) in chosen:
                continue
            chosen.add(number)
            declaration = declarations[number]
            has_body = declaration.text.endswith("}") and declaration.kind == "member"
            waiting += (
                needed
                for word in words_of(_STD_NAME.sub(" ", only_code(declaration.text)))
                for needed in self._by_name.get(word, [])
                if _is_needed_by(declarations[needed], declaration, has_body=has_body)
            )
        return [declarations[number] for number in sorted(chosen)]

    def _named_in(self, code: str, *, anywhere: bool) -> list[int]:
        """The positions in the index of the declarations that the code names.

        `anywhere` means that the code opens a namespace, so that any word could be one of its functions.
        """
        words = words_of(code)
        functions = words if anywhere else {*_QUALIFIED.findall(code), *_CALLED.findall(code)}
        wanted = {"early": words, "late": functions, "member": set(_MEMBER.findall(code)), "macro": set()}
        return [
            number
            for word in words
            for number in self._by_name.get(word, [])
            if word in wanted[self._index.declarations[number].kind]
        ]

    def _standard_headers(self, words: set[str] | None) -> list[str]:
        """The standard headers that `words` call for, or all of them for None.

        The list never has one that the real headers would not include.
        """
        present = [file for file, layer in self._index.files.items() if layer in self._layers]
        if words is None:
            return [file for file in present if file.isidentifier()]
        asked = (file for file, pattern in _STANDARD_HEADERS.items() if _any_is(pattern, words))
        return [file for file in asked if file in present]

    def _real_headers(self, words: set[str]) -> list[str]:
        """The headers of torch and CUDA that the facade includes unchanged, because `words` need them."""
        headers: list[str] = []
        if _any_is(_HALF_TYPES, words):
            headers += filter(_REAL_HALF_HEADERS.fullmatch, self._index.files)
        float8 = (f"c10/util/{word}.h" for word in sorted(words) if word.startswith("Float8_"))
        headers += (header for header in float8 if header in self._index.files)
        if _any_is(r"\w*[aA]ccessor\d*|\w+PtrTraits", words):
            headers.append("torch/headeronly/core/TensorAccessor.h")
        if "check" in self._layers:
            headers += ["cuda.h", "cuda_runtime_api.h"]
        if "libraries" in self._layers:
            headers += (file for file, pattern in _CUDA_HEADERS.items() if _any_is(pattern, words))
        return headers


def called_without_a_scope(code: str) -> set[str]:
    """The names that the code calls with no namespace or object before them."""
    return set(_CALLED.findall(code))


def _is_needed_by(needed: Declaration, user: Declaration, *, has_body: bool) -> bool:
    if needed.kind == "member":
        return user.kind == "member" and (has_body or bool(re.match(r"public: using \w+ ?=", needed.text)))
    return needed.kind == "early" or (needed.kind == "late" and needed.name == user.name)


def _standard_types(chosen: list[Declaration], qualified: set[str]) -> set[str]:
    """The standard types that the chosen declarations need in full.

    `std::tuple` is always declared, though not defined. That is enough for torch's `max` where the source
    means CUDA's.
    """
    types = {"vector"} if "vec" in qualified else set()
    for declaration in chosen:
        if declaration.name:
            named = set(_STD_NAME.findall(declaration.text))
            types |= named if declaration.name in qualified else named - {"tuple"}
    return types


def _any_is(pattern: str | re.Pattern[str], words: set[str]) -> bool:
    return any(map(re.compile(pattern).fullmatch, words))
