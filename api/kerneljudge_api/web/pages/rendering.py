"""Rendering pages: the templates, which escape all text, and the headers that block injected scripts."""

import shlex
from collections.abc import Mapping
from datetime import datetime
from functools import cache
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import quote, urlencode

import jinja2
from fastapi import Request, Response
from starlette.concurrency import run_in_threadpool

from kerneljudge_api.boards.response_cache import Document
from kerneljudge_api.db.transactions import now
from kerneljudge_api.web.dependencies import conditional_response, service_of
from kerneljudge_api.web.pages import markup
from kerneljudge_problems.statement import describe_case

_SAME_ORIGIN = "; ".join(f"{kind}-src 'self'" for kind in ("script", "style", "img", "connect"))
SECURITY_HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; {_SAME_ORIGIN}; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",  # With no-referrer, a form would not name its origin.
}
PAGE_SIZE = 50


class Account(NamedTuple):
    """What a page's header says of its viewer."""

    name: str | None = None
    """Who is signed in, if anybody."""
    can_sign_in: bool = False
    can_sign_out: bool = False


class Frame(NamedTuple):
    """What every page needs to know of the request. A cached page has it in its key."""

    account: Account
    url: str
    """The service's address, as the browser knows it."""
    path: str
    contact: str | None

    @classmethod
    def of(cls, request: Request) -> "Frame":
        account = getattr(request.state, "account", Account())
        return cls(
            account, base_url(request), quote(request.scope["path"]), service_of(request).settings.contact
        )


def base_url(request: Request) -> str:
    scheme = "https" if request.headers.get("X-Forwarded-Proto") == "https" else request.scope["scheme"]
    return f"{scheme}://{request.headers.get('Host', 'localhost')}"


def render(template: str, frame: Frame, **values: object) -> str:
    return _environment().get_template(f"{template}.html").render(values, frame=frame)


async def render_page(request: Request, template: str, **values: object) -> Response:
    """Renders a template off the event loop, and returns it as a page."""
    text = await run_in_threadpool(render, template, Frame.of(request), **values)
    return as_response(request, Document.of(text))


def as_response(request: Request, document: Document, media_type: str = "text/html") -> Response:
    response = conditional_response(request, document, media_type)
    response.headers.update(SECURITY_HEADERS)
    return response


def error_page(request: Request, status: int, detail: str, headers: Mapping[str, str]) -> Response:
    if status == HTTPStatus.UNAUTHORIZED:
        return sign_in_page(request, status, f"{Frame.of(request).path}?{request.url.query}".rstrip("?"))
    text = render("error", Frame.of(request), phrase=HTTPStatus(status).phrase, detail=detail)
    return Response(text, status, {**SECURITY_HEADERS, **headers}, "text/html")


def sign_in_page(request: Request, status: int, target: str) -> Response:
    """Returns the form that asks for a key, and then leads to the path `target`."""
    notice = getattr(request.state, "sign_in_notice", "")
    text = render("sign_in", Frame.of(request), target=target, notice=notice)
    # With a Basic challenge, the browser would cover the page with a dialog of its own.
    challenge = {"WWW-Authenticate": "Bearer"} if status == HTTPStatus.UNAUTHORIZED else {}
    return Response(Document.of(text).body, status, SECURITY_HEADERS | challenge, "text/html")


def link(*parts: str, **query: object) -> str:
    """Returns the URL of a page, with its path quoted and its empty parameters left out."""
    query_string = urlencode({name: value for name, value in query.items() if value})
    return "/" + "/".join(map(quote, parts)) + (f"?{query_string}" if query_string else "")


def _format_number(value: float | None, unit: str = "") -> str:
    """Formats a number with about four significant digits, and never an exponent."""
    if value is None:
        return "\N{EN DASH}"
    decimals = sum(abs(value) < bound for bound in (1000, 100, 10, 0.1, 0.01)) if value else 0
    return f"{value:,.{decimals}f}{unit}"


def _format_time(time: datetime | None, with_seconds: bool = False) -> str:
    return time.strftime("%Y-%m-%d %H:%M" + ":%S" * with_seconds) if time else "\N{EN DASH}"


def _format_age(time: datetime) -> str:
    seconds = max((now() - time).total_seconds(), 0)
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.0f} h"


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
        "age": _format_age,
        "case": describe_case,
        "shell": shlex.quote,
        "highlighted": markup.highlighted,
        "line_numbers": markup.line_numbers,
        "markdown": markup.from_markdown,
    }
    return environment
