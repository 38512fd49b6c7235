"""Rendering pages: the templates, which escape all text, and the headers that block injected scripts."""

import re
from collections.abc import Mapping
from datetime import datetime
from functools import cache
from http import HTTPStatus
from urllib.parse import quote, urlencode

import jinja2
from fastapi import Response
from markupsafe import Markup
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from kerneljudge_problems.statement import describe_case

_SAME_ORIGIN = "; ".join(f"{kind}-src 'self'" for kind in ("script", "style", "img", "connect"))
SECURITY_HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; {_SAME_ORIGIN}; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
}

_MAX_HIGHLIGHTED_CHARS = 60_000
# The lexer's time is quadratic in the length of a line, and of a run of white space.
_SLOW_TO_LEX = re.compile(r"^[^\n]{1000}|(?<!\s)\s{300}", re.MULTILINE)


def render(template: str, **values: object) -> str:
    return _environment().get_template(f"{template}.html").render(values)


def error_page(status: int, detail: str, headers: Mapping[str, str] | None) -> Response:
    text = render("error", phrase=HTTPStatus(status).phrase, detail=detail)
    return Response(text, status, {**SECURITY_HEADERS, **(headers or {})}, "text/html")


def link(*parts: str, **query: object) -> str:
    """Returns the URL of a page, with its path quoted and its empty parameters left out."""
    query_string = urlencode({name: value for name, value in query.items() if value})
    return "/" + "/".join(map(quote, parts)) + (f"?{query_string}" if query_string else "")


def highlighted(source: str, total_chars: int = 0) -> str:
    """Returns the source as highlighted HTML or, if that would be slow, as text still to be escaped.

    For one of a submission's files, `total_chars` is the length of them all, since they share the limit.
    """
    if max(len(source), total_chars) > _MAX_HIGHLIGHTED_CHARS or _SLOW_TO_LEX.search(source):
        return source
    return Markup(highlight(source, PythonLexer(stripnl=False), HtmlFormatter(nowrap=True)))


def _format_number(value: float | None, unit: str = "") -> str:
    """Formats a number with about four significant digits, and never an exponent."""
    if value is None:
        return "\N{EN DASH}"
    decimals = sum(abs(value) < bound for bound in (1000, 100, 10, 0.1, 0.01)) if value else 0
    return f"{value:,.{decimals}f}{unit}"


def _format_time(time: datetime | None) -> str:
    return f"{time:%Y-%m-%d %H:%M}" if time else "\N{EN DASH}"


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals["link"] = link
    environment.filters |= {
        "figure": _format_number,
        "when": _format_time,
        "highlighted": highlighted,
        "case": describe_case,
    }
    return environment
