"""Extraction, from torch's preprocessed headers, of the declarations that a facade can repeat."""

import bisect
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from kerneljudge_sandbox.builder.thin.index import CUDA_LAYERS, Declaration, DeclarationKind, HeaderIndex
from kerneljudge_sandbox.runtime.cpp_scanner import (
    WORD,
    Statement,
    StatementScanner,
    after_template_header,
    words_of,
)

LAYER_MARK = "#pragma kerneljudge layer "
NAMESPACES = (
    "at c10 torch caffe2 detail at::cuda c10::cuda torch::cuda at::detail c10::detail torch::headeronly"
).split()
CLASSES = (
    "caffe2::TypeMeta c10::Device c10::Stream c10::Scalar c10::TensorOptions at::DeprecatedTypeProperties "
    "at::TensorBase at::Tensor c10::cuda::CUDAStream c10::cuda::CUDAGuard c10::cuda::OptionalCUDAGuard "
    "c10::cuda::CUDAStreamGuard"
).split()
HANDWRITTEN = {
    *(name.rpartition("::")[2] for name in CLASSES),
    *"ArrayRef OptionalArrayRef IListRef Generator Dimname Half BFloat16 str wrap_pybind_function".split(),
    *"ValueError TypeError IndexError NotImplementedError should_include_kernel_dtype".split(),
    *"torchCheckFail torchCheckMsgImpl torchInternalAssertFail PYBIND11_MODULE".split(),
}
"""The names that the files in cxx/ define, and that are therefore not copied from torch."""

# The facade includes these headers unchanged, because device code is compiled from them.
_INCLUDED = re.compile(r"torch/headeronly/(?:util/|macros/|core/TensorAccessor)|c10/util/(?:Half|BFloat16)")
_WITH_BODIES = re.compile(r"TensorOptions|device|data|\w*accessor\d*")
_ATTRIBUTE = re.compile(
    r'__attribute__\s*\(\((?:"[^"\n]*"|[^()"]|\((?:"[^"\n]*"|[^()"])*\))*\)\)'
    r'|\[\[(?:"[^"\n]*"|[^\]"])*\]\]|\balignas\(\d+\)'
)
_FUNCTION = re.compile(r"(?P<name>\boperator\b ?(?:\(\)|[^(]+)|[\w:~]+) ?\(")
_FACADE_TYPE = re.compile(r"\b(?:Tensor|TypeMeta|ScalarType|Device|DeviceType|TensorOptions|Scalar)\b")
_ONLY_AN_ENUM = re.compile(r"\s*enum \w+ \{[^{}]*\};\s*")
_LABEL = re.compile(r"(public|protected|private) ?: ?")


class ParsedHeaders:
    """The declarations, macros, files and words found in the preprocessor's output.

    A declaration that cannot be copied is kept with an empty text, because all others of its name must be
    withheld with it.
    """

    def __init__(self, preprocessed: Iterable[str], folders: list[Path], torch_folder: Path) -> None:
        self.declarations: list[Declaration] = []
        self.other_macros: set[str] = set()
        self.files: dict[str, str] = {}
        self._folders = sorted(map(str, folders), key=len, reverse=True)
        self._torch_folder = str(torch_folder)
        self._macros: dict[str, Declaration] = {}
        self._words: dict[str, set[str]] = {"base": set(), "cuda": set()}
        self._globals: set[str] = set()
        self._origins: list[tuple[int, str, str]] = []
        self._statements = StatementScanner(self._read(preprocessed))
        self._walk("", (0, len(self._statements.text)))
        self.declarations += (macro for name, macro in self._macros.items() if name not in HANDWRITTEN)

    def fill_index(self, index: HeaderIndex) -> HeaderIndex:
        """A copy of the index, with these headers' files and words."""
        words = {part: f" {' '.join(sorted(found))} " for part, found in self._words.items()}
        names = self._globals | self.other_macros | set(self._macros)
        return replace(index, words=words, global_names=f" {' '.join(sorted(names))} ", files=self.files)

    def _read(self, preprocessed: Iterable[str]) -> str:
        """The code without its directives.

        The macros, and the file and layer of each stretch of code, are recorded on the way.
        """
        code: list[str] = []
        stretch: list[str] = []
        length, file, layer = 0, "", ""
        for line in (*preprocessed, '# 1 ""'):
            if not line.startswith("#"):
                stretch.append(line)
                continue
            if stretch:
                code.append(_ATTRIBUTE.sub("", "".join(stretch)))
                self._origins.append((length, file, layer))
                self._note_words(code[-1], layer)
                length, stretch = length + len(code[-1]), []
            if line.startswith(LAYER_MARK):
                layer = line.split()[-1]
            elif marker := re.match(r'# \d+ "(.*)"', line):
                file = marker[1]
                self._note_file(file, layer)
            elif macro := re.match(r"#(define|undef) (\w+)", line):
                self._note_macro(macro[2], line.strip() if macro[1] == "define" else None, file, layer)
        return "".join(code)

    def _note_words(self, text: str, layer: str) -> None:
        self._words["cuda" if layer in CUDA_LAYERS else "base"] |= words_of(text)

    def _note_file(self, file: str, layer: str) -> None:
        if folder := next((folder for folder in self._folders if file.startswith(f"{folder}/")), None):
            self.files.setdefault(file[len(folder) + 1 :], layer)
        elif standard := re.search(r"/c\+\+/[\w.]+/(\w+)$|/include/(\w+\.h)$", file):
            self.files.setdefault(standard[1] or standard[2], layer)

    def _note_macro(self, name: str, definition: str | None, file: str, layer: str) -> None:
        self._macros.pop(name, None)
        self.other_macros.discard(name)
        if definition is None:
            return
        self._note_words(name, layer)
        if file.startswith(self._torch_folder) and "/pybind11/" not in file:
            self._macros[name] = Declaration("", name, "macro", layer, definition)
        else:
            self.other_macros.add(name)

    def _walk(self, scope: str, span: tuple[int, int]) -> None:
        """Record the declarations in a span of the code, which lies in the namespace `scope`."""
        for statement in self._statements.within(*span):
            head = statement.head
            if statement.body and (namespace := re.fullmatch(r"(?:inline )?namespace ([\w:]+)", head)):
                self._enter(scope, namespace[1], statement)
            elif statement.body and re.fullmatch(r'extern "C(\+\+)?"|namespace', head) and not scope:
                self._walk(scope, statement.body)
            elif not scope:
                self._note_globals(statement)
            elif self._is_copied(scope, *self._origin(statement)):
                self._read_in_namespace(scope, statement)

    @staticmethod
    def _is_copied(scope: str, file: str, layer: str) -> bool:
        """Whether a facade has what that file declares in the scope. Of `at::detail`, it has one header."""
        return (
            scope in NAMESPACES and not _INCLUDED.search(file) and (scope != "at::detail" or layer == "empty")
        )

    def _enter(self, scope: str, name: str, statement: Statement) -> None:
        assert statement.body
        only_enum = _ONLY_AN_ENUM.fullmatch(self._statements.text, *statement.body)
        content = " ".join(only_enum[0].split()) if only_enum else ""
        for part in name.split("::"):
            if scope in NAMESPACES:  # Even when empty, it hides a namespace of its name further out.
                self._add(scope, part, "early", statement, f"namespace {part} {{{content}}}")
            elif not scope:
                self._globals.add(part)
            scope = f"{scope}::{part}" if scope else part
        if scope in NAMESPACES:
            self._walk(scope, statement.body)

    def _note_globals(self, statement: Statement) -> None:
        text = self._statements.whole(statement)
        if not re.search(r"\benum\b", statement.head):
            text = re.sub(r"\{.*\}", " ", text)
        outside_parameters = re.sub(r"\((?! ?\*)(?:[^()]|\([^()]*\))*\)", " ", after_template_header(text))
        self._globals |= words_of(outside_parameters)

    def _read_in_namespace(self, scope: str, statement: Statement) -> None:
        head, whole = after_template_header(statement.head), self._statements.whole(statement)
        if re.match(r"template ?< ?>|(extern )?template [^<]|static_assert|using namespace", statement.head):
            return
        if found := re.match(r"(?:class|struct|union) (\w+)(?: final)?(?: ?:[^:].*)?$", head):
            if f"{scope}::{found[1]}" in CLASSES and statement.body:
                self._read_class(f"{scope}::{found[1]}", statement, is_open=head.startswith("struct"))
            self._add(scope, found[1], "early", statement, "")
        elif found := re.match(r"enum (class )?(\w+)", head):
            if statement.body:
                self._add(scope, found[2], "early", statement, whole if found[1] else "")
        elif found := re.match(r"using (?:(\w+) ?=|[\w:]*::(\w+)$)|typedef .* (\w+)$", head):
            self._add(scope, found[found.lastindex or 0], "early", statement, whole)
        elif found := re.match(r"[^(=]*?(\w+) ?(?:=|$)", head if "operator" not in head else "("):
            self._add(scope, found[1], "early", statement, whole if "constexpr " in head else "")
        elif (found := _FUNCTION.search(head)) and "::" not in found["name"]:
            usable = not re.match(r"(\w+ )*(static|auto)\b", head)
            text = _declared(statement.head) if usable else ""
            if not found["name"].startswith("operator"):
                self._add(scope, found["name"], "late", statement, text)
            elif text and _FACADE_TYPE.search(head):
                self._add(scope, "", "late", statement, text)

    def _read_class(self, scope: str, definition: Statement, *, is_open: bool) -> None:
        assert definition.body
        access, own_name = "public" if is_open else "private", scope.rpartition("::")[2]
        for statement in self._statements.within(*definition.body):
            head, whole = statement.head, self._statements.whole(statement)
            while label := _LABEL.match(head):
                access, head, whole = label[1], head[label.end() :], whole[label.end() :]
            bare = after_template_header(head)
            if found := re.match(r"using (?:(\w+) ?=|[\w:]*::(\w+)$)", bare):
                name, text = found[1] or found[2], whole
            elif not re.match(r"friend|static_assert|[^(]*\w ?= ", bare) and (
                found := _FUNCTION.search(bare)
            ):
                name, is_generic = found["name"], bare != head
                has_body = is_generic and _WITH_BODIES.fullmatch(name)
                text = whole.replace("impl_->", "this->") if has_body else _declared(head)
            else:
                continue
            is_implied = name.lstrip("~") == own_name or not WORD.fullmatch(name)
            layer = self._origin(definition)[1]
            self.declarations.append(
                Declaration(scope, "" if is_implied else name, "member", layer, f"{access}: {text}")
            )

    def _add(self, scope: str, name: str, kind: DeclarationKind, statement: Statement, text: str) -> None:
        if name not in HANDWRITTEN:
            self.declarations.append(Declaration(scope, name, kind, self._origin(statement)[1], text))

    def _origin(self, statement: Statement) -> tuple[str, str]:
        """The file and the layer that a statement comes from."""
        found = bisect.bisect_right(self._origins, statement.start, key=lambda origin: origin[0]) - 1
        return self._origins[found][1:]


def _declared(head: str) -> str:
    """A function's declaration without its body. The support library has the definition."""
    head = re.sub(r"(\)(?: noexcept)?) ?:(?!:).*", r"\1", head)
    return (head if re.search(r"= ?default$", head) else re.sub(r"\b(?:inline|constexpr) ", "", head)) + ";"
