"""The FastAPI application."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from fastapi import Depends, FastAPI

from kerneljudge.jobs import Health
from kerneljudge.settings import Settings
from kerneljudge.version import __version__
from kerneljudge_api.access import Gate
from kerneljudge_api.desk import Desk
from kerneljudge_api.errors import DOCUMENTED, install_error_handlers
from kerneljudge_api.guards import BodyLimit
from kerneljudge_api.kernelgym.routes import kernelgym_routes
from kerneljudge_api.pages import routes as pages
from kerneljudge_api.rescoring.driver import drive_forever
from kerneljudge_api.routes import batches, boards, maintenance, submissions, workers
from kerneljudge_api.routes.parameters import maintainer, user, worker


def create_app(settings: Settings) -> FastAPI:
    gate, desk = Gate(settings), Desk(settings)

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        chores = [asyncio.create_task(desk.sweep_forever()), asyncio.create_task(drive_forever(desk))]
        yield
        for chore in chores:
            chore.cancel()
        await asyncio.wait(chores)
        desk.record.close()

    app = FastAPI(
        title="kerneljudge",
        version=__version__,
        summary="Verifies, times and scores GPU kernels.",
        lifespan=lifespan,
        docs_url=None,  # FastAPI's own pages load scripts from elsewhere.
        redoc_url=None,
    )
    app.state.desk, app.state.gate = desk, gate
    app.add_middleware(BodyLimit)
    install_error_handlers(app)
    _add_routes(app, desk)
    return app


def _add_routes(app: FastAPI, desk: Desk) -> None:
    guarded = [
        (boards, user),
        (submissions, user),
        (workers, worker),
        (batches, user),
        (maintenance, maintainer),
    ]
    for routes, guard in guarded:
        app.include_router(routes.router, dependencies=[Depends(guard)], responses=DOCUMENTED)
    app.include_router(kernelgym_routes(desk))
    app.include_router(pages.router)
    app.include_router(pages.open_router)

    @app.get("/healthz", tags=["health"])
    async def health() -> Health:
        """200 once submissions can be stored. Needs no token."""
        return await desk.health()
