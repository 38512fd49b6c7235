"""The FastAPI application."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from types import ModuleType

from fastapi import Depends, FastAPI

from kerneljudge.errors import KernelJudgeError
from kerneljudge.settings import Settings
from kerneljudge.version import __version__
from kerneljudge_api.auth.keys import read_ring
from kerneljudge_api.auth.permissions import Authenticator, as_token
from kerneljudge_api.rescoring.loop import drive_forever
from kerneljudge_api.service import Service
from kerneljudge_api.web.authentication import maintainer, sender, user, worker_key
from kerneljudge_api.web.error_handlers import DOCUMENTED, install_error_handlers
from kerneljudge_api.web.kernelgym.routes import kernelgym_routes
from kerneljudge_api.web.pages import routes as pages
from kerneljudge_api.web.request_limits import BodyLimit
from kerneljudge_api.web.routes import batches, boards, health, keys, maintenance, submissions, workers
from kerneljudge_api.workers.coordinator import Coordinator


def create_app(settings: Settings) -> FastAPI:
    gate, desk = Authenticator(settings), Service(settings)
    _check_workers_can_join(desk)
    foreman = Coordinator(desk)

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        loop = asyncio.get_running_loop()
        chores = [*map(loop.create_task, [*foreman.chores(), drive_forever(desk)])]
        with desk.news.listening(lambda topics: loop.call_soon_threadsafe(desk.hear, topics)):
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
    app.state.desk, app.state.gate, app.state.foreman = desk, gate, foreman
    app.add_middleware(BodyLimit, admit=sender)
    install_error_handlers(app)
    _add_routes(app, desk)
    return app


def _add_routes(app: FastAPI, desk: Service) -> None:
    guarded: list[tuple[ModuleType, Callable[..., object]]] = [
        (boards, user),
        (submissions, user),
        (workers, worker_key),
        (batches, user),
        (maintenance, maintainer),
        (keys, maintainer),
        (health, user),
    ]
    for routes, guard in guarded:
        app.include_router(routes.router, dependencies=[Depends(guard)], responses=DOCUMENTED)
    app.include_router(kernelgym_routes(desk))
    app.include_router(pages.router)
    app.include_router(pages.open_router)
    app.include_router(health.open_router)


def _check_workers_can_join(desk: Service) -> None:
    with desk.engine.connect() as db:
        has_keys = bool(read_ring(db).valid)
    if not (has_keys or as_token(desk.settings.worker_token)):
        desk.record.close()
        raise KernelJudgeError(
            "No worker could join. Make a key with `kerneljudge keys create NAME --role worker`, or set "
            "KERNELJUDGE_WORKER_TOKEN to a long random text, here and on each worker."
        )
