"""Selection of the extracted declarations and macros that work in a facade, as decided by the compiler."""

import re
import subprocess
from collections.abc import Callable

from kerneljudge_sandbox.builder.thin.facade import Facade
from kerneljudge_sandbox.builder.thin.index import CXX, Declaration, HeaderIndex
from kerneljudge_sandbox.builder.thin.prepare.extract_declarations import ParsedHeaders
from kerneljudge_sandbox.runtime.cpp_scanner import only_code, words_of

_PARTS = ("bridge.h", "names.h", "arrays.h", "checks.h", "classes.h", "binding.h")
_MAX_ROUNDS = 12
_EVERY_REAL_HEADER = {"Half", "accessor", "cublasLt"}
_STANDARD = ["vector", "string", "string_view", "tuple", "array"]
_SHARED_LOOKUP_SCOPES = {"c10": "at", "torch": "at", "c10::cuda": "at::cuda", "torch::cuda": "at::cuda"}
_SHARED_LOOKUP_SCOPES["at::TensorBase"] = "at::Tensor"


def keep_compilable(headers: ParsedHeaders, index: HeaderIndex, compiler: list[str]) -> None:
    """Fill in the index's template, and its declarations other than macros.

    It compiles a facade with every declaration, drops those that fail, and repeats until none does.
    """
    index.template = "".join((CXX / part).read_text().replace("#pragma once", "") for part in _PARTS)
    facade = Facade(index, set(index.layers))
    extracted = _in_order(headers.declarations)
    kept = _without([d for d in extracted if d.kind != "macro"], [d for d in extracted if not d.text])
    for _ in range(_MAX_ROUNDS):
        marked = [d._replace(text=f'\n#line 1 "copied {number}"\n{d.text}') for number, d in enumerate(kept)]
        ran = _check(compiler, facade.render(marked, _STANDARD, _EVERY_REAL_HEADER))
        if ran.returncode == 0:
            break
        faulty = re.findall(r"^copied (\d+):1:\d+: error", ran.stderr, re.MULTILINE)
        kept = _without(kept, [kept[int(number)] for number in faulty])
    else:
        raise RuntimeError(f"The facade does not compile:\n{ran.stderr[:3000]}")
    index.declarations = kept
    functions = {d.name for d in extracted if d.kind == "late" and _family(d)[0] == "at"}
    not_functions = {"", "alignas"}  # The scanner takes the keyword for one.
    index.withheld = sorted(functions - {d.name for d in kept if _family(d)[0] == "at"} - not_functions)


def add_macros(headers: ParsedHeaders, index: HeaderIndex, preprocess: Callable[[str], str]) -> None:
    """Sort the real headers' macros by whether a facade has them anyway, can copy them, or lacks them."""
    facade = Facade(index, set(index.layers))
    texts = [preprocess(facade.render([], [], words)) for words in (set(), _EVERY_REAL_HEADER)]
    always, at_most = (set(re.findall(r"^#define (\w+)", text, re.MULTILINE)) for text in texts)
    macros = [d for d in headers.declarations if d.kind == "macro" and d.name not in always]
    index.declarations = [d for d in index.declarations if d.kind != "macro"] + macros
    index.other_macros = sorted(headers.other_macros - at_most)
    index.facade_words = f" {' '.join(sorted(words_of(only_code(texts[1])) | {d.name for d in macros}))} "


def _in_order(declarations: list[Declaration]) -> list[Declaration]:
    """The declarations without repeats, and with each `using` of a function placed after that function."""
    functions = {d.name for d in declarations if d.kind == "late"}
    return [
        d._replace(kind="late") if d.name in functions and re.match(r"using [\w:]+;", d.text) else d
        for d in dict.fromkeys(declarations)
    ]


def _family(declaration: Declaration) -> tuple[str, str]:
    """A key shared by the declarations that one name lookup could find. They stay or go together."""
    if declaration.name in ("", "toString", "swap"):  # Each of these overloads is for a different type.
        return declaration.scope, declaration.text
    return _SHARED_LOOKUP_SCOPES.get(declaration.scope, declaration.scope), declaration.name


def _without(declarations: list[Declaration], faulty: list[Declaration]) -> list[Declaration]:
    families = set(map(_family, faulty))
    return [declaration for declaration in declarations if _family(declaration) not in families]


def _check(compiler: list[str], header: str) -> subprocess.CompletedProcess[str]:
    source = header.replace("#pragma GCC system_header", "")
    command = [*compiler, "-fsyntax-only", "-w", "-fno-diagnostics-show-caret", "-x", "c++", "-"]
    return subprocess.run(
        command, input=source, capture_output=True, text=True, errors="replace", check=False
    )
