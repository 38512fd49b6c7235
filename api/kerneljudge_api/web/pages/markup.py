"""Turning source code and Markdown into HTML. Whatever they hold stays text."""

import re
from functools import cache

from markdown_it import MarkdownIt
from markupsafe import Markup, escape
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

_MAX_HIGHLIGHTED_CHARS = 60_000
_MAX_MARKDOWN_CHARS = 500_000
_MAX_NUMBERED_LINES = 50_000
# The lexer's time is quadratic in the length of a line, and of a run of white space.
_SLOW_TO_LEX = re.compile(r"^[^\n]{1000}|(?<!\s)\s{300}", re.MULTILINE)


def highlighted(source: str, total_chars: int = 0) -> str:
    """Returns the source as highlighted HTML or, if that would be slow, as text still to be escaped.

    For one of a submission's files, `total_chars` is the length of them all, since they share the limit.
    """
    if max(len(source), total_chars) > _MAX_HIGHLIGHTED_CHARS or _SLOW_TO_LEX.search(source):
        return source
    return Markup(highlight(source, PythonLexer(stripnl=False), HtmlFormatter(nowrap=True)))


def line_numbers(source: str) -> str:
    """Returns the numbers of the source's lines, one to a line. It is empty if there are very many."""
    count = len(re.findall(r"\r\n|\r|\n", source.rstrip("\r\n"))) + 1
    return "\n".join(map(str, range(1, count + 1))) if count <= _MAX_NUMBERED_LINES else ""


def from_markdown(text: str) -> Markup:
    """Returns Markdown as HTML, without its own HTML, its images or links to scripts."""
    if len(text) > _MAX_MARKDOWN_CHARS:
        return Markup('<pre class="message">{}</pre>').format(text)
    return Markup(_markdown().render(text))


def _code_block(code: str, language: str, _: str) -> str:
    shown = escape(highlighted(code) if language == "python" else code)
    return f'<pre class="code" tabindex="0"><code>{shown}</code></pre>'


@cache
def _markdown() -> MarkdownIt:
    parser = MarkdownIt("commonmark", {"html": False, "highlight": _code_block})
    return parser.enable("table").disable("image")
