"""The routes for leaderboards."""

from typing import Annotated, Any, Literal, NamedTuple

from fastapi import APIRouter, Query, Request, Response
from sqlalchemy import Connection

from kerneljudge._shared.board_csv import board_csv
from kerneljudge.models.boards import BoardRecords, Leaderboard, Overall
from kerneljudge_api.boards.views import BoardQuery
from kerneljudge_api.db.transactions import AnyRow
from kerneljudge_api.problems import lookup
from kerneljudge_api.web.authentication import ReadsAsMaintainer
from kerneljudge_api.web.dependencies import (
    MAX_NUMBER,
    Hardware,
    Offset,
    Version,
    conditional_response,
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


class BoardRequest(NamedTuple):
    """A request for a page of a board, before its problem has been looked up."""

    problem: str
    is_maintainer: bool
    hardware: str | None
    version: str | None
    offset: int = 0
    limit: int = 100

    def resolve(self, db: Connection) -> tuple[AnyRow, BoardQuery]:
        """Returns the problem's row and the board's query. Raises if the caller cannot see such a board."""
        row = lookup.get(db, self.problem, is_maintainer=self.is_maintainer, or_retired=True)
        if self.version:
            lookup.check_board_version(db, row, self.version, is_maintainer=self.is_maintainer)
        # A draft of a retired problem does not make its boards outdated, and is not for users to learn of.
        current = "" if row.retired_at else lookup.default_version(row)
        return row, BoardQuery(
            row.name, current, self.hardware or None, self.version or None, self.offset, self.limit
        )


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
    document = await service.response_cache.get(
        None,
        (output_format, hardware, page),
        lambda db: _serialise(service.board_views.overall(db, hardware, slice(*page)), output_format),
    )
    return conditional_response(request, document, _MEDIA_TYPES[output_format])


@router.get("/leaderboards/{problem:path}", response_model=Leaderboard, responses=_NOT_MODIFIED)
async def get_leaderboard(
    request: Request,
    problem: str,
    is_maintainer: ReadsAsMaintainer,
    hardware: Hardware = None,
    version: Version = None,
    offset: Offset = 0,
    limit: _Limit = None,
    output_format: Format = "json",
) -> Response:
    """Get each submitter's best result on a problem. By default it is for the hardware with most entries."""
    service = service_of(request)
    asked = BoardRequest(problem, is_maintainer, hardware, version, offset, _page_size(limit, output_format))
    document = await service.response_cache.get(
        problem,
        (output_format, asked),
        lambda db: _serialise(service.board_views.leaderboard(db, asked.resolve(db)[1]), output_format),
    )
    return conditional_response(request, document, _MEDIA_TYPES[output_format])


@router.get("/records/{problem:path}", response_model=BoardRecords, responses=_NOT_MODIFIED)
async def get_records(
    request: Request,
    problem: str,
    is_maintainer: ReadsAsMaintainer,
    hardware: Hardware = None,
    version: Version = None,
) -> Response:
    """Get a leaderboard's history: its best result over time, and its other changes with their reasons."""
    service, asked = service_of(request), BoardRequest(problem, is_maintainer, hardware, version)
    document = await service.response_cache.get(
        problem,
        ("records", asked),
        lambda db: service.board_views.records(db, asked.resolve(db)[1]).model_dump_json(),
    )
    return conditional_response(request, document, _MEDIA_TYPES["json"])


def _page_size(limit: int | None, output_format: str) -> int:
    return limit or (MAX_NUMBER if output_format == "csv" else 100)


def _serialise(board: Leaderboard | Overall, output_format: str) -> str:
    return board_csv(board) if output_format == "csv" else board.model_dump_json()
