"""The code blocks in a text: between Markdown's fences, between tags, or bare among prose.

Models do not keep to Markdown's rules. They open a fence after a sentence, and close it straight after code
or not at all.
"""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass

from kerneljudge_sandbox.runtime.global_names import is_python

_PYTHON = ("", "python", "py", "python3", "triton")
_FENCE = re.compile(r"(?P<marks>`{3,}|^[ >]*~{3,})(?P<language>[\w+#-]*)", re.MULTILINE)
_FENCES_IN_STRINGS = 16
_TAG = re.compile(r"</?[A-Za-z][^<>\n]*>|<!\[CDATA\[|\]\]>|\[/?[A-Z]+\]")
# A line with the whole of any string that starts on it. It ends at a closing tag or a chat token.
_LINE = re.compile(
    r"""(?: "{3}(?:\\.|.)*?(?:"{3}|\Z) | '{3}(?:\\.|.)*?(?:'{3}|\Z)
          | "(?:\\.|[^\n"\\])*" | '(?:\\.|[^\n'\\])*' | \#[^\n]*
          | (?!<[/|]|\[/|\]\]></)[^\n]
        )*""",
    re.DOTALL | re.VERBOSE,
)
_STATEMENT = re.compile(
    r"""[@\#)\]}] | r?"{3} | r?'{3}
    | (?:async|def|class|import|return)\b | from\ +[\w.]+\ +import\b
    | (?:if|elif|else|for|while|try|except|finally|with)\b.*[:(] | (?:assert|raise|del)\ \w
    | [A-Za-z_][\w.]*(?:\[.*\]|(?:,\ *\w+)*|:\ *[\w.\[\],|\ ]+?)\ *[-+*|]?=[^=] | [A-Za-z_][\w.]*\(
    """,
    re.VERBOSE,
)
_SENTENCE = re.compile(r"[^#]*[A-Za-z)][.!?]\s*")
_CLOSING_BRACKETS = (")", "]", "}")  # These continue a statement, and never start one.
_LOOKED_AT_CHARS = 300


@dataclass(frozen=True)
class CodeBlock:
    """A piece of code found in a text."""

    span: range
    """Its position in the text."""
    code: str


def blocks_in(text: str) -> Iterator[CodeBlock]:
    """The text's code blocks, in order. Some may not be valid Python, or not Python at all."""
    fences, position = list(_FENCE.finditer(text)), 0
    for following, opening in enumerate(fences, 1):
        start = text.find("\n", opening.end()) + 1
        if opening.start() < position or not start or "`" in text[opening.end() : start]:
            continue  # It has closed a block, or marks code within a sentence.
        yield from _bare_blocks(text[position : opening.start()], position)
        closing = _closing_fence(text, opening, start, fences[following : following + _FENCES_IN_STRINGS])
        end = closing.start() if closing else len(text)
        opening_line = text[text.rfind("\n", 0, opening.start()) + 1 : opening.end()]
        code = _without_margin(text[start:end], opening_line)
        is_closed = closing is not None and not closing["language"]  # Otherwise the next block opens there.
        if is_python(code) or (is_closed and opening["language"].lower() in _PYTHON):
            yield CodeBlock(range(start, end), code)
        else:
            yield from _bare_blocks(text[start:end], start)
        position = closing.end() if closing and is_closed else end
    yield from _bare_blocks(text[position:], position)


def _closing_fence(
    text: str, opening: re.Match[str], start: int, following: list[re.Match[str]]
) -> re.Match[str] | None:
    """The fence that closes a block: the first of its kind that is not in a string or a comment."""
    marks = opening["marks"].lstrip(" >")
    alike = [fence for fence in following if fence.start() >= start and marks in fence["marks"]]
    for fence in alike:
        code = text[start : fence.start()]
        is_in_string = code.count('"""') % 2 or code.count("'''") % 2
        is_in_line = "#" in code[code.rfind("\n") + 1 :] and text[fence.end() : fence.end() + 1].strip()
        if not (is_in_string or is_in_line):
            return fence if fence is alike[0] or is_python(textwrap.dedent(code)) else alike[0]
    return alike[0] if alike else None


def _without_margin(code: str, opening_line: str) -> str:
    """The code without the indentation that it has from being in a list or a quotation."""
    margin = len(opening_line) - len(opening_line.lstrip(" >"))
    lines = re.sub(rf"(?m)^[ >]{{0,{margin}}}", "", code) if margin else code
    indented = next((text for text in (lines, textwrap.dedent(code)) if is_python(text)), lines)
    return indented.rstrip(" \t").removesuffix("\n") + "\n"


def _bare_blocks(text: str, offset: int) -> Iterator[CodeBlock]:
    """Each run of statements in unfenced text. `offset` is where this part starts in the whole text."""
    position = 0
    while position < len(text):
        prose = _rest_of_line(text, position)
        if _is_statement(prose.lstrip()) and not prose.lstrip().startswith(_CLOSING_BRACKETS):
            margin = len(prose) - len(prose.lstrip())
            end = _end_of_statements(text, position, margin)
            code = re.sub(rf"(?m)^[ \t]{{0,{margin}}}", "", text[position:end]).rstrip() + "\n"
            yield CodeBlock(range(offset + position, offset + end), code)
            position = end
        elif tag := _TAG.search(prose):
            position += tag.end()
        else:
            position += len(prose) + 1


def _end_of_statements(text: str, start: int, margin: int) -> int:
    position, last = start, ""
    while position < len(text):
        line = _rest_of_line(text, position)
        indent = len(line) - len(line.lstrip())
        goes_on = indent > margin or last.endswith((",", "(", "[", "{", "\\"))
        if line.strip() and not (goes_on or (indent == margin and _is_statement(line.lstrip()))):
            break
        whole = _LINE.match(text, position)
        assert whole is not None
        if text[whole.end() : whole.end() + 1] != "\n":
            return whole.end()
        position, last = whole.end() + 1, whole[0].strip() or last
        if last.startswith("#"):
            last = ""
    return position


def _is_statement(line: str) -> bool:
    """Whether the line starts like a Python statement.

    It is not parsed, because code with a syntax error must be found too, to get the compiler's message.
    """
    start = line[:_LOOKED_AT_CHARS]
    is_sentence = _SENTENCE.fullmatch(start) and not start.startswith(('"', "'"))
    return bool(_STATEMENT.match(start)) and not is_sentence


def _rest_of_line(text: str, position: int) -> str:
    end = text.find("\n", position)
    return text[position:] if end < 0 else text[position:end]
