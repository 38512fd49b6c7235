"""The FastAPI application."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from fastapi import Depends, FastAPI
from fastapi.responses import RedirectResponse
from pydantic import SecretStr

from kerneljudge.errors import KernelJudgeError
from kerneljudge.jobs import Health
from kerneljudge.settings import Settings
from kerneljudge.version import __version__
from kerneljudge_api.desk import Desk
from kerneljudge_api.errors import DOCUMENTED, install_error_handlers
from kerneljudge_api.guards import BodyLimit, requiring, requiring_also_by_url
from kerneljudge_api.job_routes import job_routes
from kerneljudge_api.kernelgym.routes import kernelgym_routes
from kerneljudge_api.routes import problem_routes, submission_routes


def create_app(settings: Settings) -> FastAPI:
    if settings.worker_token is None:
        raise KernelJudgeError("Set KERNELJUDGE_WORKER_TOKEN to a long random text, here and on each worker.")
    if settings.worker_token == settings.token:
        raise KernelJudgeError(
            "KERNELJUDGE_TOKEN must differ from KERNELJUDGE_WORKER_TOKEN, which sets verdicts."
        )
    desk = Desk(settings)

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        sweeping = asyncio.create_task(desk.sweep_forever())
        yield
        sweeping.cancel()
        await asyncio.wait([sweeping])
        desk.engine.dispose()

    app = FastAPI(
        title="kerneljudge",
        version=__version__,
        summary="Verifies, times and scores GPU kernels.",
        lifespan=lifespan,
        redoc_url=None,
    )
    app.state.desk = desk
    app.add_middleware(BodyLimit)
    install_error_handlers(app)

    _add_routes(app, desk, settings.token, settings.worker_token)
    return app


def _add_routes(app: FastAPI, desk: Desk, token: SecretStr | None, worker_token: SecretStr) -> None:
    users = [Depends(requiring(token, "KERNELJUDGE_TOKEN"))] if token else []
    trainers = [Depends(requiring_also_by_url(token, "KERNELJUDGE_TOKEN"))] if token else []
    workers = [Depends(requiring(worker_token, "KERNELJUDGE_WORKER_TOKEN"))]
    app.include_router(submission_routes(desk), dependencies=users, responses=DOCUMENTED)
    app.include_router(problem_routes(desk), dependencies=users, responses=DOCUMENTED)
    app.include_router(job_routes(desk), dependencies=workers, responses=DOCUMENTED)
    app.include_router(kernelgym_routes(desk, trainers))

    @app.get("/healthz", tags=["health"])
    def health() -> Health:
        """200 once submissions can be stored. Needs no token."""
        return desk.health()

    @app.get("/", include_in_schema=False)
    async def home() -> RedirectResponse:
        return RedirectResponse("docs")
