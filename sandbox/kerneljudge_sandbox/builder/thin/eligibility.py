"""The checks, made before any compiler runs, of whether the facade can replace torch's headers in a file."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from kerneljudge_sandbox.builder.thin.facade import FACADE_FILE, Facade, called_without_a_scope
from kerneljudge_sandbox.builder.thin.index import CUDA_LAYERS, SUPPORTED_HEADERS, HeaderIndex
from kerneljudge_sandbox.builder.thin.local_includes import joined
from kerneljudge_sandbox.runtime.cpp_scanner import (
    DIRECTIVE,
    included_header,
    includes_in,
    only_code,
    own_macros,
    words_of,
)

_LIBRARY_NAME = re.compile(r"(?<![\w:])(?:::)?(?:at|c10|torch|caffe2|py|pybind11)((?:\s*::\s*\w+)+)")
# Other flags of these kinds can change how headers are read, or the layout of what they declare.
_HARMLESS_FLAG = re.compile(
    r"-f(no-)?(fast-math|openmp(-simd)?|PIC|pic|unroll-\w+(-loops)?|tree-\w+|math-errno|finite-math-only|lto"
    r"|inline-functions|omit-frame-pointer|strict-aliasing|unsafe-math-optimizations)"
    r"|-f(tz|mad|p-contract)=?\w*|-W(all|extra|no-[\w-]+)"
)
_RISKY_FLAG = re.compile(
    r"-[fW].*|--?(include|pre-include|imacros|pedantic|Werror|nostdinc|ansi)\b.*|.*GLIBCXX.*"
)


class NeedsRealHeaders(Exception):
    """The facade is not enough, so the real headers are needed. The message says for what."""


@dataclass(frozen=True)
class ThinSource:
    """A source file that has been rewritten to use the facade."""

    source: str
    """The text, joined with that of the build's own files that it includes."""
    files: dict[str, str]
    """The text of each of those files, by its path, with the facade in place of torch's headers."""
    index: HeaderIndex
    facade: Facade | None
    """The file's facade, or None if it includes no header of torch's."""
    uses_cuda_headers: bool = False


def check_flags(flags: list[str], index: HeaderIndex) -> None:
    """Raise `NeedsRealHeaders` if a compiler flag could change what the real headers mean."""
    parts = [part for flag in flags for part in re.split(r"""[\s,'"]+|(?<=compiler)=|(?<=options)=""", flag)]
    for part in parts:
        standard = re.fullmatch(r"--?std=(?:c|gnu)\+\+(\w+)", part)
        if standard and (standard[1] not in ("17", "20") or int(standard[1]) < index.min_standard):
            raise NeedsRealHeaders(f"the flag {part}")
        if _RISKY_FLAG.fullmatch(part) and not _HARMLESS_FLAG.fullmatch(part):
            raise NeedsRealHeaders(f"the flag {part}")
    _check_definitions(set(re.findall(r"(?:^| )-D ?(\w+)", " ".join(parts))), index)


def substitute_facade(path: str, files: Mapping[str, str], index: HeaderIndex) -> ThinSource:
    """Rewrite a source, and those of `files` that it includes, to include the facade.

    Raises `NeedsRealHeaders` if it needs the real headers.
    """
    source, parts = joined(path, files)
    rewritten = {part: _with_facade(files[part], index) for part in parts}
    if (layers := _included_layers(source, index)) is None:
        return ThinSource(source, rewritten, index, None)
    if "aten" not in layers or not layers <= set(index.layers):
        raise NeedsRealHeaders("its choice of torch's headers")
    thin_source = ThinSource(
        _with_facade(source, index),
        rewritten,
        index,
        Facade(index, layers),
        uses_cuda_headers=not layers.isdisjoint(CUDA_LAYERS),
    )
    _check_names(thin_source)
    return thin_source


def _with_facade(source: str, index: HeaderIndex) -> str:
    """The text with the facade in each include of a torch or Python header. Every line keeps its number."""
    for header, start, end in reversed(list(includes_in(source))):
        if _is_replaced(header, index):
            blank = "\n" * source.count("\n", start, end)
            source = f"{source[:start]}#include <{FACADE_FILE}>{blank}{source[end:]}"
    return source


def _is_replaced(header: str, index: HeaderIndex) -> bool:
    return header in SUPPORTED_HEADERS or any(
        Path(folder, header).is_file() for folder in index.include_folders
    )


def _included_layers(source: str, index: HeaderIndex) -> set[str] | None:
    """The header layers that the text includes, or None if it includes no torch or Python header."""
    layers: set[str] = set()
    defined, depth = set[str](), 0
    for directive in DIRECTIVE.finditer(only_code(source)):
        depth += directive[1].startswith("if") - (directive[1] == "endif")
        if directive[1] == "define":
            defined.update(re.findall(r"^\s*(\w+)", directive[2]))
        if not directive[1].startswith("include"):
            continue
        if (named := included_header(source, directive)) is None:
            raise NeedsRealHeaders("an #include of a macro")
        if not SUPPORTED_HEADERS.get(header := named[1], set()) <= layers:
            if depth:
                raise NeedsRealHeaders(f"a conditional #include of {header}")
            _check_definitions(defined, index)
            layers |= SUPPORTED_HEADERS[header]
        elif (
            header not in SUPPORTED_HEADERS
            and _is_replaced(header, index)
            and index.files.get(header) not in layers
        ):
            raise NeedsRealHeaders(header)
    return layers or None


def _check_definitions(macros: set[str], index: HeaderIndex) -> None:
    """Raise `NeedsRealHeaders` if one of these macros, if defined first, would rewrite the real headers."""
    for macro in sorted(macros):
        if index.has_word(macro) and not macro.startswith("_"):
            raise NeedsRealHeaders(f"the macro {macro}, whose name is in torch's headers")


def _check_names(thin_source: ThinSource) -> None:
    """Raise `NeedsRealHeaders` if the source uses a name that the real headers have and the facade lacks.

    A name that the real headers lack too is left for the compiler to report.
    """
    assert thin_source.facade
    index, code = thin_source.index, only_code(thin_source.source)
    names = {name for found in _LIBRARY_NAME.findall(code) for name in words_of(found)}
    for macro in thin_source.facade.macros_used_by(code):
        head, _, body = only_code(macro.text).removeprefix("#define ").partition(")")
        names |= {name for found in _LIBRARY_NAME.findall(body) for name in words_of(found)} - words_of(head)
    missing = {
        name
        for name in names
        if not thin_source.facade.offers(name)
        and index.has_word(name, with_cuda=thin_source.uses_cuda_headers)
    }
    # Device functions take no tensors, so a call of one cannot mean torch's function of that name.
    on_the_device = set(re.findall(r"__(?:device|global)__[^;(){}]*?(\w+)\s*\(", code))
    missing |= (called_without_a_scope(code) - on_the_device) & set(index.withheld)
    missing |= (words_of(code) - own_macros(code)) & set(index.other_macros)
    if missing:
        raise NeedsRealHeaders(", ".join(sorted(missing)[:4]))
