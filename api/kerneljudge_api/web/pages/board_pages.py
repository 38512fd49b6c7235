"""The pages of problems and leaderboards, which an operator can open to visitors without a key."""

from fastapi import APIRouter, Request, Response
from sqlalchemy import Connection

from kerneljudge_api.boards.views import BoardQuery
from kerneljudge_api.problems import lookup
from kerneljudge_api.web.dependencies import Hardware, Offset, ServiceDep, Version
from kerneljudge_api.web.pages.chart import chart_of
from kerneljudge_api.web.pages.rendering import PAGE_SIZE, Frame, as_response, render, render_page
from kerneljudge_api.web.pages.viewers import BoardViewer
from kerneljudge_api.web.routes import boards
from kerneljudge_api.web.routes.problems import SearchWords, get_problem
from kerneljudge_problems.catalogue import examples_of

router = APIRouter(include_in_schema=False)


@router.get("/")
async def home(
    request: Request, service: ServiceDep, viewer: BoardViewer, search: SearchWords = "", offset: Offset = 0
) -> Response:
    frame, views = Frame.of(request), service.board_views

    def render_list(db: Connection) -> str:
        page = lookup.page(db, search, offset, PAGE_SIZE, is_maintainer=viewer.is_maintainer)
        tops = [views.leaderboard(db, BoardQuery(item.name, item.version, limit=1)) for item in page.items]
        rows = [(item, top, views.leaders(db, top)) for item, top in zip(page.items, tops, strict=True)]
        paging = {"search": search, "offset": offset, "limit": PAGE_SIZE, "has_more": page.has_more}
        return render("home", frame, rows=rows, **paging)

    key = (frame, viewer.is_maintainer, search, offset)
    return as_response(request, await service.response_cache.get(None, key, render_list))


@router.get("/problems/{name:path}")
async def statement(
    request: Request, service: ServiceDep, viewer: BoardViewer, name: str, version: Version = None
) -> Response:
    problem = await get_problem(request, name, viewer.is_maintainer, version=version)
    row = await service.database.read(lookup.get, name, is_maintainer=viewer.is_maintainer)
    has_example = "triton_right" in examples_of(name) and not row.is_pushed and set(row.files) == {"bundled"}
    return await render_page(
        request, "problem", problem=problem, current=lookup.default_version(row), has_example=has_example
    )


@router.get("/boards/{problem:path}")
async def board(
    request: Request,
    service: ServiceDep,
    viewer: BoardViewer,
    problem: str,
    hardware: Hardware = None,
    version: Version = None,
    offset: Offset = 0,
    output_format: boards.Format = "json",
) -> Response:
    is_maintainer, frame = viewer.is_maintainer, Frame.of(request)
    if output_format == "csv":
        return await boards.get_leaderboard(
            request, problem, is_maintainer, hardware, version, output_format="csv"
        )
    asked = boards.BoardRequest(problem, is_maintainer, hardware, version, offset, PAGE_SIZE)

    def render_board(db: Connection) -> str:
        row, query = asked.resolve(db)
        history = service.board_views.records(db, query)
        return render(
            "board",
            frame,
            problem=lookup.as_summary(row, is_maintainer=is_maintainer),
            dates={
                one.version: one.created_at for one in lookup.versions(db, row, is_maintainer=is_maintainer)
            },
            board=service.board_views.leaderboard(db, query),
            query=query,
            chart=chart_of(history.records) if history.records else None,
            changes=history.changes,
        )

    return as_response(request, await service.response_cache.get(problem, (frame, asked), render_board))


@router.get("/overall")
async def overall(
    request: Request,
    service: ServiceDep,
    _: BoardViewer,
    hardware: Hardware = None,
    offset: Offset = 0,
    output_format: boards.Format = "json",
) -> Response:
    if output_format == "csv":
        return await boards.get_overall(request, hardware, output_format="csv")
    frame = Frame.of(request)

    def render_table(db: Connection) -> str:
        table = service.board_views.overall(db, hardware, slice(offset, offset + PAGE_SIZE))
        return render("overall", frame, table=table, hardware=hardware, offset=offset, limit=PAGE_SIZE)

    return as_response(
        request, await service.response_cache.get(None, (frame, hardware, offset), render_table)
    )
