"""The pages' routes. They only read, so a browser's stored password lets no other site change anything."""

from functools import cache
from importlib import resources
from typing import Literal

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import RedirectResponse
from sqlalchemy import Connection
from starlette.concurrency import run_in_threadpool

from kerneljudge._client.calls import checked
from kerneljudge.models.results import Verdict
from kerneljudge_api.boards.response_cache import Document
from kerneljudge_api.boards.views import Wanted
from kerneljudge_api.submissions import store
from kerneljudge_api.web.authentication import BASIC, Visitor, gate_of, visitor
from kerneljudge_api.web.dependencies import Hardware, Offset, TheDesk, Version, conditional
from kerneljudge_api.web.pages.chart import chart_of
from kerneljudge_api.web.pages.rendering import HEADERS, render
from kerneljudge_api.web.routes import boards
from kerneljudge_api.web.routes.submissions import Listing, read_history, read_page

router = APIRouter(include_in_schema=False, dependencies=[Depends(visitor)])
open_router = APIRouter(include_in_schema=False)

_PAGE = 50
_MEDIA_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


@router.get("/")
async def problems(request: Request, desk: TheDesk) -> Response:
    catalogue = desk.catalogue

    def write(db: Connection) -> str:
        rows = [
            (problem, desk.views.leaderboard(db, Wanted(problem.name, problem.version, limit=1)))
            for problem in catalogue.summaries()
        ]
        return render("problems", rows=rows)

    key = ("problems", hash(tuple(catalogue.versions().items())))
    return _page(request, await desk.documents.get(None, key, write))


@router.get("/problems/{name:path}")
async def problem(request: Request, desk: TheDesk, name: str) -> Response:
    return await _rendered(request, "problem", problem=await desk.problem(name, None))


@router.get("/boards/{problem:path}")
async def board(
    request: Request,
    desk: TheDesk,
    problem: str,
    hardware: Hardware = None,
    version: Version = None,
    offset: Offset = 0,
    form: boards.Form = "json",
) -> Response:
    if form == "csv":
        return await boards.get_leaderboard(request, problem, hardware, version, form=form)
    wanted = desk.wanted(problem, hardware, version, offset, _PAGE)

    def write(db: Connection) -> str:
        records = desk.views.records(db, wanted).records
        chart = chart_of(records) if records else None
        return render("board", board=desk.views.leaderboard(db, wanted), wanted=wanted, chart=chart)

    return _page(request, await desk.documents.get(problem, ("page", wanted), write))


@router.get("/overall")
async def overall(
    request: Request, desk: TheDesk, hardware: Hardware = None, offset: Offset = 0, form: boards.Form = "json"
) -> Response:
    if form == "csv":
        return await boards.get_overall(request, hardware, form=form)
    versions = desk.versions

    def write(db: Connection) -> str:
        table = desk.views.overall(db, versions, hardware, slice(offset, offset + _PAGE))
        return render("overall", table=table, hardware=hardware, offset=offset, limit=_PAGE)

    key = ("page", hardware, offset, hash(tuple(versions)))
    return _page(request, await desk.documents.get(None, key, write))


@router.get("/submissions")
async def submissions(request: Request, desk: TheDesk, caller: Visitor) -> Response:
    given = {
        name: value for name, value in request.query_params.items() if value.strip()
    }  # As forms send it.
    page = await read_page(desk, caller, checked(Listing, {**given, "limit": _PAGE, "source": False}))
    return await _rendered(request, "submissions", page=page, given=given, verdicts=list(Verdict))


@router.get("/submissions/{submission_id}")
async def submission(request: Request, desk: TheDesk, caller: Visitor, submission_id: str) -> Response:
    found = await desk.get(submission_id)
    if caller.sees_source(found.submitter):
        found = await desk.record.read(store.with_source, found)
    return await _rendered(
        request,
        "submission",
        submission=caller.shown(found),
        history=await read_history(desk, caller, found),
        can_sign_in=caller.name is None,
    )


@router.get("/queue")
async def queue(request: Request, desk: TheDesk) -> Response:
    return await _rendered(request, "queue", queue=await desk.queue())


@router.get("/login")
async def login(request: Request, caller: Visitor) -> Response:
    """Has the browser ask for a token, where the pages can be read with a lesser one or none."""
    if gate_of(request).has_tokens and caller.name is None and not caller.is_maintainer:
        text = render(
            "error", phrase="Sign in", detail="The password is a submitter's or a maintainer's key."
        )
        return Response(text, 401, HEADERS | BASIC, "text/html")
    return RedirectResponse("/")


@open_router.get("/docs")
async def reference(request: Request) -> Response:
    return await _rendered(request, "reference", api=request.app.openapi())


@open_router.get("/static/{name}")
async def static(request: Request, name: Literal["style.css", "live.js", "icon.svg"]) -> Response:
    return _page(request, _static(name), _MEDIA_TYPES[name.rpartition(".")[2]])


@cache
def _static(name: str) -> Document:
    return Document.of((resources.files(__package__) / "static" / name).read_text("utf-8"))


async def _rendered(request: Request, template: str, **values: object) -> Response:
    return _page(request, Document.of(await run_in_threadpool(render, template, **values)))


def _page(request: Request, document: Document, media_type: str = "text/html") -> Response:
    response = conditional(request, document, media_type)
    response.headers.update(HEADERS)
    return response
