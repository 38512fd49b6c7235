"""The routes of the web pages. They only read, so no other site can use a stored password to change data."""

from functools import cache
from importlib import resources
from typing import Literal

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import RedirectResponse
from sqlalchemy import Connection
from starlette.concurrency import run_in_threadpool

from kerneljudge._client.calls import validated
from kerneljudge.models.results import Verdict
from kerneljudge_api.boards.response_cache import Document
from kerneljudge_api.boards.views import BoardQuery
from kerneljudge_api.submissions import store
from kerneljudge_api.web.authentication import BASIC_CHALLENGE, BrowserUser, require_browser_user
from kerneljudge_api.web.dependencies import (
    Hardware,
    MonitorDep,
    Offset,
    ServiceDep,
    Version,
    conditional_response,
)
from kerneljudge_api.web.pages.chart import chart_of
from kerneljudge_api.web.pages.rendering import SECURITY_HEADERS, render
from kerneljudge_api.web.routes import boards
from kerneljudge_api.web.routes.submissions import Listing, read_history, read_page

router = APIRouter(include_in_schema=False, dependencies=[Depends(require_browser_user)])
open_router = APIRouter(include_in_schema=False)

_PAGE_SIZE = 50
_MEDIA_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


@router.get("/")
async def problems(request: Request, service: ServiceDep) -> Response:
    catalogue = service.catalogue

    def render_page(db: Connection) -> str:
        rows = [
            (problem, service.board_views.leaderboard(db, BoardQuery(problem.name, problem.version, limit=1)))
            for problem in catalogue.summaries()
        ]
        return render("problems", rows=rows)

    key = ("problems", hash(tuple(catalogue.versions().items())))
    return _response(request, await service.response_cache.get(None, key, render_page))


@router.get("/problems/{name:path}")
async def problem(request: Request, name: str) -> Response:
    return await _render_response(request, "problem", problem=await boards.get_problem(request, name))


@router.get("/boards/{problem:path}")
async def board(
    request: Request,
    service: ServiceDep,
    problem: str,
    hardware: Hardware = None,
    version: Version = None,
    offset: Offset = 0,
    output_format: boards.Format = "json",
) -> Response:
    if output_format == "csv":
        return await boards.get_leaderboard(request, problem, hardware, version, output_format=output_format)
    query = boards.board_query(service, problem, hardware, version)._replace(offset=offset, limit=_PAGE_SIZE)

    def render_page(db: Connection) -> str:
        records = service.board_views.records(db, query).records
        chart = chart_of(records) if records else None
        return render("board", board=service.board_views.leaderboard(db, query), query=query, chart=chart)

    return _response(request, await service.response_cache.get(problem, ("page", query), render_page))


@router.get("/overall")
async def overall(
    request: Request,
    service: ServiceDep,
    hardware: Hardware = None,
    offset: Offset = 0,
    output_format: boards.Format = "json",
) -> Response:
    if output_format == "csv":
        return await boards.get_overall(request, hardware, output_format=output_format)
    versions = service.versions

    def render_page(db: Connection) -> str:
        table = service.board_views.overall(db, versions, hardware, slice(offset, offset + _PAGE_SIZE))
        return render("overall", table=table, hardware=hardware, offset=offset, limit=_PAGE_SIZE)

    key = ("page", hardware, offset, hash(tuple(versions)))
    return _response(request, await service.response_cache.get(None, key, render_page))


@router.get("/submissions")
async def submissions(request: Request, service: ServiceDep, caller: BrowserUser) -> Response:
    # A form also sends the fields that were left empty.
    given = {name: value for name, value in request.query_params.items() if value.strip()}
    page = await read_page(
        service, caller, validated(Listing, {**given, "limit": _PAGE_SIZE, "source": False})
    )
    return await _render_response(request, "submissions", page=page, given=given, verdicts=list(Verdict))


@router.get("/submissions/{submission_id}")
async def submission(
    request: Request, service: ServiceDep, caller: BrowserUser, submission_id: str
) -> Response:
    found = await service.get_submission(submission_id)
    if caller.sees_source(found.submitter):
        found = await service.database.read(store.with_source, found)
    return await _render_response(
        request,
        "submission",
        submission=caller.redact(found),
        history=await read_history(service, caller, found),
        can_sign_in=caller.name is None,
    )


@router.get("/queue")
async def queue(request: Request, monitor: MonitorDep) -> Response:
    return await _render_response(request, "queue", queue=await monitor.queue_state())


@router.get("/login")
async def login(request: Request, caller: BrowserUser) -> Response:
    """Makes the browser ask for a key, for a caller who came in with the shared token or with none."""
    if caller.name is None and not caller.is_maintainer:
        text = render(
            "error", phrase="Sign in", detail="The password is a submitter's or a maintainer's key."
        )
        return Response(text, 401, SECURITY_HEADERS | BASIC_CHALLENGE, "text/html")
    return RedirectResponse("/")


@open_router.get("/docs")
async def reference(request: Request) -> Response:
    return await _render_response(request, "reference", api=request.app.openapi())


@open_router.get("/static/{name}")
async def static(request: Request, name: Literal["style.css", "live.js", "icon.svg"]) -> Response:
    return _response(request, _static_file(name), _MEDIA_TYPES[name.rpartition(".")[2]])


@cache
def _static_file(name: str) -> Document:
    return Document.of((resources.files(__package__) / "static" / name).read_text("utf-8"))


async def _render_response(request: Request, template: str, **values: object) -> Response:
    """Renders a template off the event loop, and returns it as a page."""
    return _response(request, Document.of(await run_in_threadpool(render, template, **values)))


def _response(request: Request, document: Document, media_type: str = "text/html") -> Response:
    response = conditional_response(request, document, media_type)
    response.headers.update(SECURITY_HEADERS)
    return response
