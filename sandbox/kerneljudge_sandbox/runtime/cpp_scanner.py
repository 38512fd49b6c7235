"""A minimal C++ scanner, which finds words and statements. A compiler checks all that is derived from it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

WORD = re.compile(r"\b[A-Za-z_]\w*")
DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(\w+)((?:\\\n|.)*)", re.MULTILINE)

_LITERAL = (
    r"""R"(?P<fence>[^\s()\\"]{0,16})\((?s:.*?)\)(?P=fence)"|"(?:\\(?s:.)|[^"\\\n])*"|'(?:\\.\w*|[^'\\\n])'"""
)
_NOT_CODE = re.compile(rf"//(?:\\\n|[^\n])*|/\*(?s:.*?)(?:\*/|\Z)|{_LITERAL}")
_BRACKET = re.compile(rf"{_LITERAL}|[(){{}}]")
_STOP = re.compile(rf"{_LITERAL}|[({{;]")
_HEADER = re.compile(r'\s*[<"]([^>"\n]+)[>"]')
_NEXT = re.compile(r"\s*(.?)")
_OPENS_A_SCOPE = re.compile(r'\s*(?:(?:inline\s+)?namespace\b|extern\s*"C(?:\+\+)?"\s*$)')


def words_of(text: str) -> set[str]:
    return set(WORD.findall(text))


def only_code(text: str) -> str:
    """The text with its comments and literals blanked out. Every line and column stays where it was."""
    return _NOT_CODE.sub(lambda found: re.sub(r"[^\n]", " ", found[0]), text)


def included_header(source: str, directive: re.Match[str]) -> re.Match[str] | None:
    """The match of the name in an `#include`, or None if a macro gives it. Group 1 is the name."""
    return _HEADER.match(source, directive.start(2))


def includes_in(source: str) -> Iterator[tuple[str, int, int]]:
    """The name and the span of each `#include` that has a name."""
    for directive in DIRECTIVE.finditer(only_code(source)):
        if directive[1].startswith("include") and (named := included_header(source, directive)):
            yield named[1], directive.start(), named.end()


def own_macros(code: str) -> set[str]:
    """The macros that the code defines without testing whether they are already defined."""
    conditions = " ".join(found[2] for found in DIRECTIVE.finditer(code) if "if" in found[1])
    return set(re.findall(r"#\s*define\s+(\w+)", code)) - words_of(conditions)


@dataclass(frozen=True)
class Statement:
    """A declaration or definition, by its position in the scanned text."""

    start: int
    head: str
    """The text up to its semicolon or its first brace, on one line."""
    body: tuple[int, int] | None
    """The span inside that brace, if there is one."""
    end: int


class StatementScanner:
    """A scanner that splits preprocessed code into statements."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._closing: dict[int, int] = {}
        opened: list[int] = []
        for found in _BRACKET.finditer(text):
            if found[0] in ("(", "{"):
                opened.append(found.start())
            elif found[0] in (")", "}"):
                self._closing[opened.pop()] = found.start()

    def within(self, start: int, end: int) -> Iterator[Statement]:
        """The outermost statements in a span of the text."""
        position, body = start, None
        while found := _STOP.search(self.text, position, end):
            position = self._closing.get(found.start(), found.end() - 1) + 1
            if found[0] == "{":
                body = body or (found.end(), position - 1)
            head = self.text[start : body[0] - 1 if body else found.start()] if found[0] in "{;" else ""
            if found[0] == ";" or (found[0] == "{" and self._ends_at_brace(head, position)):
                yield Statement(
                    start + len(head) - len(head.lstrip()), " ".join(head.split()), body, position
                )
                start, body = position, None

    def whole(self, statement: Statement) -> str:
        """The statement's whole text, on one line."""
        return " ".join(self.text[statement.start : statement.end].split())

    def _ends_at_brace(self, head: str, position: int) -> bool:
        """Whether a statement ends at its closing brace, as namespaces and functions do.

        A brace that only initialises a member does not end a function.
        """
        following = _NEXT.match(self.text, position)
        return bool(_OPENS_A_SCOPE.match(head)) or ("(" in head and following[1] not in (",", "{"))  # type: ignore[index]


def after_template_header(head: str) -> str:
    """The head of a statement without its leading `template <...>`."""
    if not re.match(r"template ?<", head):
        return head
    depth = 0
    for found in re.finditer(r"\([^()]*\)|[<>]", head):
        depth += {"<": 1, ">": -1}.get(found[0], 0)
        if depth == 0:
            return after_template_header(head[found.end() :].lstrip())
    return head
