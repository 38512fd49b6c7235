"""The routes for problems and their leaderboards."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response

from kerneljudge._shared.board_csv import board_csv
from kerneljudge._shared.hardware import full_name
from kerneljudge.models.boards import BoardRecords, Leaderboard, Overall
from kerneljudge.models.problems import ProblemDetail, ProblemList
from kerneljudge_api.boards.views import BoardQuery
from kerneljudge_api.service.core import Service
from kerneljudge_api.web.dependencies import (
    MAX_NUMBER,
    Hardware,
    Offset,
    Version,
    conditional_response,
    monitor_of,
    service_of,
)

router = APIRouter(prefix="/v1", tags=["problems and leaderboards"])

Format = Annotated[Literal["json", "csv"], Query(alias="format")]
_Limit = Annotated[
    int | None, Query(ge=1, le=10_000, description="By default 100 for JSON, and all for CSV.")
]
_NOT_MODIFIED: dict[int | str, dict[str, Any]] = {
    304: {"description": "It has not changed since the ETag in If-None-Match."}
}
_MEDIA_TYPES = {"json": "application/json", "csv": "text/csv"}


@router.get("/problems")
async def list_problems(request: Request) -> ProblemList:
    """List the problems."""
    return ProblemList(items=service_of(request).catalogue.summaries())


@router.get("/problems/{name:path}")
async def get_problem(request: Request, name: str, hardware: Hardware = None) -> ProblemDetail:
    """Get a problem, with a statement to use as a prompt.

    The statement names the given hardware or, by default, that of the connected workers.
    """
    ready = (await monitor_of(request).health()).hardware
    return service_of(request).catalogue.detail(name, [full_name(hardware, ready)] if hardware else ready)


@router.get("/leaderboards", response_model=Overall, responses=_NOT_MODIFIED)
async def get_overall(
    request: Request,
    hardware: Hardware = None,
    offset: Offset = 0,
    limit: _Limit = None,
    output_format: Format = "json",
) -> Response:
    """Get the ranking across all problems. By default it is for the hardware with the most entries."""
    service, page = service_of(request), (offset, offset + _page_size(limit, output_format))
    problems = service.versions
    document = await service.response_cache.get(
        None,
        (output_format, hardware, page, hash(tuple(problems))),
        lambda db: _serialise(
            service.board_views.overall(db, problems, hardware, slice(*page)), output_format
        ),
    )
    return conditional_response(request, document, _MEDIA_TYPES[output_format])


@router.get("/leaderboards/{problem:path}", response_model=Leaderboard, responses=_NOT_MODIFIED)
async def get_leaderboard(
    request: Request,
    problem: str,
    hardware: Hardware = None,
    version: Version = None,
    offset: Offset = 0,
    limit: _Limit = None,
    output_format: Format = "json",
) -> Response:
    """Get each submitter's best result on a problem. By default it is for the hardware with most entries."""
    service = service_of(request)
    query = board_query(service, problem, hardware, version)._replace(
        offset=offset, limit=_page_size(limit, output_format)
    )
    document = await service.response_cache.get(
        problem,
        (output_format, query),
        lambda db: _serialise(service.board_views.leaderboard(db, query), output_format),
    )
    return conditional_response(request, document, _MEDIA_TYPES[output_format])


@router.get("/records/{problem:path}", response_model=BoardRecords, responses=_NOT_MODIFIED)
async def get_records(
    request: Request, problem: str, hardware: Hardware = None, version: Version = None
) -> Response:
    """Get the history of a leaderboard's best result."""
    service = service_of(request)
    query = board_query(service, problem, hardware, version)
    document = await service.response_cache.get(
        problem, ("records", query), lambda db: service.board_views.records(db, query).model_dump_json()
    )
    return conditional_response(request, document, _MEDIA_TYPES["json"])


def board_query(service: Service, problem: str, hardware: str | None, version: str | None) -> BoardQuery:
    """Returns the query for the first page of a board. Raises if there is no such problem."""
    return BoardQuery(problem, service.catalogue.get(problem).version, hardware or None, version or None)


def _page_size(limit: int | None, output_format: str) -> int:
    return limit or (MAX_NUMBER if output_format == "csv" else 100)


def _serialise(board: Leaderboard | Overall, output_format: str) -> str:
    return board_csv(board) if output_format == "csv" else board.model_dump_json()
