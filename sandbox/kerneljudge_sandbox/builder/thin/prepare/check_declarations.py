"""Keeping those of the surveyed declarations that compile inside the facade. The compiler is the judge."""

import re
import subprocess
from collections.abc import Callable

from kerneljudge_sandbox.builder.thin.cpp_scanner import only_code, words_of
from kerneljudge_sandbox.builder.thin.facade import Facade
from kerneljudge_sandbox.builder.thin.index import CXX, Declaration, Index
from kerneljudge_sandbox.builder.thin.prepare.extract_declarations import Survey

_PARTS = ("bridge.h", "names.h", "arrays.h", "checks.h", "classes.h", "binding.h")
_MOST_ROUNDS = 12
_EVERY_REAL_HEADER = {"Half", "accessor", "cublasLt"}
_STANDARD = ["vector", "string", "string_view", "tuple", "array"]
_NAMESAKES = {"c10": "at", "torch": "at", "c10::cuda": "at::cuda", "torch::cuda": "at::cuda"}
_NAMESAKES["at::TensorBase"] = "at::Tensor"


def vet(survey: Survey, index: Index, compiler: list[str]) -> None:
    """Fills in the index's template and its declarations, but for macros."""
    index.template = "".join((CXX / part).read_text().replace("#pragma once", "") for part in _PARTS)
    facade = Facade(index, set(index.layers))
    surveyed = _in_order(survey.declarations)
    kept = _without([d for d in surveyed if d.kind != "macro"], [d for d in surveyed if not d.text])
    for _ in range(_MOST_ROUNDS):
        marked = [d._replace(text=f'\n#line 1 "lifted {number}"\n{d.text}') for number, d in enumerate(kept)]
        ran = _check(compiler, facade.render(marked, _STANDARD, _EVERY_REAL_HEADER))
        if ran.returncode == 0:
            break
        faulty = re.findall(r"^lifted (\d+):1:\d+: error", ran.stderr, re.MULTILINE)
        kept = _without(kept, [kept[int(number)] for number in faulty])
    else:
        raise RuntimeError(f"The facade does not compile:\n{ran.stderr[:3000]}")
    index.declarations = kept
    functions = {d.name for d in surveyed if d.kind == "late" and _family(d)[0] == "at"}
    index.withheld = sorted(functions - {d.name for d in kept if _family(d)[0] == "at"} - {""})


def add_macros(survey: Survey, index: Index, preprocess: Callable[[str], str]) -> None:
    """Sorts the real headers' macros by whether the facade has them anyway, can lift them, or lacks them."""
    facade = Facade(index, set(index.layers))
    texts = [preprocess(facade.render([], [], words)) for words in (set(), _EVERY_REAL_HEADER)]
    always, at_most = (set(re.findall(r"^#define (\w+)", text, re.MULTILINE)) for text in texts)
    macros = [d for d in survey.declarations if d.kind == "macro" and d.name not in always]
    index.declarations = [d for d in index.declarations if d.kind != "macro"] + macros
    index.other_macros = sorted(survey.other_macros - at_most)
    index.facade_words = f" {' '.join(sorted(words_of(only_code(texts[1])) | {d.name for d in macros}))} "


def _in_order(declarations: list[Declaration]) -> list[Declaration]:
    """Each once, and a `using` of a function after the function."""
    functions = {d.name for d in declarations if d.kind == "late"}
    return [
        d._replace(kind="late") if d.name in functions and re.match(r"using [\w:]+;", d.text) else d
        for d in dict.fromkeys(declarations)
    ]


def _family(declaration: Declaration) -> tuple[str, str]:
    """Those that one lookup could find, and which must therefore stay or go together."""
    if declaration.name in ("", "toString", "swap"):  # Each overload is for a type of its own.
        return declaration.scope, declaration.text
    return _NAMESAKES.get(declaration.scope, declaration.scope), declaration.name


def _without(declarations: list[Declaration], faulty: list[Declaration]) -> list[Declaration]:
    families = set(map(_family, faulty))
    return [declaration for declaration in declarations if _family(declaration) not in families]


def _check(compiler: list[str], header: str) -> subprocess.CompletedProcess[str]:
    source = header.replace("#pragma GCC system_header", "")
    command = [*compiler, "-fsyntax-only", "-w", "-fno-diagnostics-show-caret", "-x", "c++", "-"]
    return subprocess.run(
        command, input=source, capture_output=True, text=True, errors="replace", check=False
    )
