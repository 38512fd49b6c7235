"""Problems and their leaderboards."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response

from kerneljudge._shared.board_csv import board_csv
from kerneljudge.models.boards import BoardRecords, Leaderboard, Overall
from kerneljudge.models.problems import ProblemDetail, ProblemList
from kerneljudge_api.web.dependencies import LARGEST, Hardware, Offset, Version, conditional, desk_of

router = APIRouter(prefix="/v1", tags=["problems and leaderboards"])

Form = Annotated[Literal["json", "csv"], Query(alias="format")]
_Limit = Annotated[int | None, Query(ge=1, le=10_000, description="By default 100, and all for CSV.")]
_POLLED: dict[int | str, dict[str, Any]] = {304: {"description": "It still has the ETag in If-None-Match."}}
_MEDIA_TYPES = {"json": "application/json", "csv": "text/csv"}


@router.get("/problems")
async def list_problems(request: Request) -> ProblemList:
    """The catalogue."""
    return ProblemList(items=desk_of(request).catalogue.summaries())


@router.get("/problems/{name:path}")
async def get_problem(request: Request, name: str, hardware: Hardware = None) -> ProblemDetail:
    """With a statement for a prompt. It names that hardware, or by default the connected workers'."""
    return await desk_of(request).problem(name, hardware)


@router.get("/leaderboards", response_model=Overall, responses=_POLLED)
async def get_overall(
    request: Request, hardware: Hardware = None, offset: Offset = 0, limit: _Limit = None, form: Form = "json"
) -> Response:
    """One table across all problems. By default, on the hardware with most entries."""
    desk, page = desk_of(request), (offset, offset + _size(limit, form))
    problems = desk.versions
    document = await desk.documents.get(
        None,
        (form, hardware, page, hash(tuple(problems))),
        lambda db: _written(desk.views.overall(db, problems, hardware, slice(*page)), form),
    )
    return conditional(request, document, _MEDIA_TYPES[form])


@router.get("/leaderboards/{problem:path}", response_model=Leaderboard, responses=_POLLED)
async def get_leaderboard(
    request: Request,
    problem: str,
    hardware: Hardware = None,
    version: Version = None,
    offset: Offset = 0,
    limit: _Limit = None,
    form: Form = "json",
) -> Response:
    """Each submitter's best. By default, on the hardware with most entries."""
    desk = desk_of(request)
    wanted = desk.wanted(problem, hardware, version, offset, _size(limit, form))
    document = await desk.documents.get(
        problem, (form, wanted), lambda db: _written(desk.views.leaderboard(db, wanted), form)
    )
    return conditional(request, document, _MEDIA_TYPES[form])


@router.get("/records/{problem:path}", response_model=BoardRecords, responses=_POLLED)
async def get_records(
    request: Request, problem: str, hardware: Hardware = None, version: Version = None
) -> Response:
    """A board's best result over time."""
    desk = desk_of(request)
    wanted = desk.wanted(problem, hardware, version, 0, 0)
    document = await desk.documents.get(
        problem, ("records", wanted), lambda db: desk.views.records(db, wanted).model_dump_json()
    )
    return conditional(request, document, _MEDIA_TYPES["json"])


def _size(limit: int | None, form: str) -> int:
    return limit or (LARGEST if form == "csv" else 100)


def _written(board: Leaderboard | Overall, form: str) -> str:
    return board_csv(board) if form == "csv" else board.model_dump_json()
