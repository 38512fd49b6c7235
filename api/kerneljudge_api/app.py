"""Assembling the FastAPI application: the service, its background tasks and its routes."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable
from functools import partial

from fastapi import APIRouter, Depends, FastAPI

from kerneljudge.errors import KernelJudgeError
from kerneljudge.settings import Settings
from kerneljudge.version import __version__
from kerneljudge_api.auth.authenticate import as_token
from kerneljudge_api.auth.key_set import read_key_set
from kerneljudge_api.pruning.pruner import Pruner
from kerneljudge_api.rescoring.loop import advance_forever
from kerneljudge_api.service.batch_intake import finish_abandoned
from kerneljudge_api.service.core import Service
from kerneljudge_api.service.periodic import repeat
from kerneljudge_api.web.authentication import (
    authenticate_before_body,
    require_maintainer,
    require_reader,
    require_user,
)
from kerneljudge_api.web.error_handlers import ERROR_RESPONSES, install_error_handlers
from kerneljudge_api.web.kernelgym import routes as kernelgym_routes
from kerneljudge_api.web.list_bodies import LargeBodyLimit
from kerneljudge_api.web.pages import api_reference, board_pages, static_files, submission_pages, viewers
from kerneljudge_api.web.read_limits import ResponseMeter
from kerneljudge_api.web.request_limits import BodyLimit
from kerneljudge_api.web.routes import batches, boards, health, keys, maintenance, problems, submissions
from kerneljudge_api.workers.coordinator import Coordinator
from kerneljudge_api.workers.dispatcher import Dispatcher
from kerneljudge_api.workers.status import StatusMonitor
from kerneljudge_api.workers.sweeper import Sweeper


def create_app(settings: Settings) -> FastAPI:
    """Opens the database and returns the application."""
    service = Service(settings)
    _check_workers_can_join(service)
    dispatcher, pruner = Dispatcher(service), Pruner(service)
    coordinator = Coordinator(service, dispatcher)

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        loop = asyncio.get_running_loop()
        background = [
            dispatcher.run_forever(),
            advance_forever(service),
            repeat("The sweep of the queue", Sweeper(service).sweep, 1),
            repeat("Passing on heartbeats", coordinator.share_heartbeats, 0.25),
            repeat("Finishing an interrupted batch", partial(finish_abandoned, service), 1),
            repeat("The scheduled prune", pruner.prune_by_schedule, 3600),
        ]
        tasks = list(map(loop.create_task, background))
        with service.notifier.listening(
            lambda sent: loop.call_soon_threadsafe(service.on_notification, sent)
        ):
            yield
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        service.database.close()

    app = FastAPI(
        title="kerneljudge",
        version=__version__,
        summary="Verifies, times and scores GPU kernels.",
        lifespan=lifespan,
        docs_url=None,  # FastAPI's own pages load scripts from other sites.
        redoc_url=None,
    )
    app.state.service = service
    app.state.monitor = StatusMonitor(service, dispatcher)
    app.state.coordinator = coordinator
    app.state.pruner = pruner
    app.state.large_bodies = LargeBodyLimit()
    app.state.started_at = time.monotonic()
    app.add_middleware(BodyLimit, authenticate=authenticate_before_body)
    app.add_middleware(ResponseMeter)
    install_error_handlers(app)
    _add_routes(app)
    return app


def _add_routes(app: FastAPI) -> None:
    guarded: list[tuple[APIRouter, Callable[..., object]]] = [
        (problems.router, require_reader),
        (problems.maintainers_router, require_maintainer),
        (boards.router, require_reader),
        (submissions.router, require_user),
        (batches.router, require_user),
        (maintenance.router, require_maintainer),
        (keys.router, require_maintainer),
        (health.router, require_user),
    ]
    for router, guard in guarded:
        app.include_router(router, dependencies=[Depends(guard)], responses=ERROR_RESPONSES)
    app.include_router(kernelgym_routes.router)
    for pages in (board_pages, submission_pages, viewers, api_reference, static_files):
        app.include_router(pages.router)
    app.include_router(health.open_router)


def _check_workers_can_join(service: Service) -> None:
    with service.database.engine.connect() as db:
        has_stored_keys = bool(read_key_set(db).valid)
    if not (has_stored_keys or as_token(service.settings.worker_token)):
        service.database.close()
        raise KernelJudgeError(
            "No worker could join. Make a key with `kerneljudge keys create NAME --role worker`, or set "
            "KERNELJUDGE_WORKER_TOKEN to a long random text, here and on each worker."
        )
