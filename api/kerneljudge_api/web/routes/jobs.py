"""The routes for workers. They take a worker's key, since a job carries the secret seed.

They are called for every verdict. So they are served in front of FastAPI, whose routing, middleware and
dependencies would cost more than storing the verdict does.
"""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from fastapi import FastAPI, HTTPException, Request, Response
from pydantic import BaseModel, ValidationError
from pydantic_core import to_json
from starlette.types import Receive, Scope, Send

from kerneljudge.models.submissions import describe_invalid
from kerneljudge.models.worker_protocol import (
    RELEASE_HEADER,
    Heartbeat,
    HeartbeatReply,
    NextJobRequest,
    OutcomeReport,
    SlotRequest,
    StartRequest,
    release_mismatch,
)
from kerneljudge.version import RELEASE
from kerneljudge_api.auth.key_set import Credential
from kerneljudge_api.exceptions import Invalid
from kerneljudge_api.queue.scheduler import FreeSlot
from kerneljudge_api.queue.starts import Claim, JobFields
from kerneljudge_api.web.authentication import require_worker
from kerneljudge_api.web.dependencies import coordinator_of, monitor_of, service_of
from kerneljudge_api.web.error_handlers import response_to_error
from kerneljudge_api.web.request_limits import read_workers_body
from kerneljudge_api.workers.results import AttemptReport

M = TypeVar("M", bound=BaseModel)
_Handler = Callable[[Request, Credential], Awaitable[object]]

_HEADERS = {RELEASE_HEADER: RELEASE}


async def _greet(request: Request, _: Credential) -> BaseModel:
    """Checks a worker's key and release, and tells it whether jobs go through Redis."""
    return await monitor_of(request).health()


async def _heartbeat(request: Request, key: Credential) -> BaseModel:
    """Notes the worker's state, and renews the leases of its jobs."""
    heartbeat = await _body(request, Heartbeat)
    lost = await coordinator_of(request).heartbeat(_holder(key, heartbeat.name), heartbeat)
    return HeartbeatReply(lost=lost, lease_s=service_of(request).settings.lease_s)


async def _start(request: Request, key: Credential) -> JobFields | None:
    """Starts a job that the worker has dequeued from Redis, if it is still queued and suits it."""
    return await coordinator_of(request).start(_claim(request, key, await _body(request, StartRequest)))


async def _start_next(request: Request, key: Credential) -> JobFields | None:
    """Starts the next job that suits a worker which cannot use Redis, if there is one."""
    asked = await _body(request, NextJobRequest)
    return await coordinator_of(request).start_next(
        _slot(request, key, asked), asked.wait_s, request.is_disconnected
    )


async def _outcome(request: Request, key: Credential) -> dict[str, object]:
    """Takes a job's result or failure, but only from the worker that holds its lease, and only once."""
    sent = await _body(request, OutcomeReport)
    report = AttemptReport(sent.job_id, _holder(key, sent.worker), sent.attempt, sent.outcome)
    claim = _claim(request, key, sent.start) if sent.start else None
    is_accepted, started = await coordinator_of(request).finish_attempt(report, claim)
    return {"is_accepted": is_accepted, "started": started}  # An `OutcomeReply`.


ROUTES: dict[tuple[str, str], _Handler] = {
    ("GET", "/v1/jobs/greeting"): _greet,
    ("POST", "/v1/jobs/heartbeat"): _heartbeat,
    ("POST", "/v1/jobs/start"): _start,
    ("POST", "/v1/jobs/next"): _start_next,
    ("POST", "/v1/jobs/outcome"): _outcome,
}


class WithWorkerRoutes:
    """An ASGI application that serves the workers' routes, and passes all other requests on to `app`."""

    def __init__(self, app: FastAPI) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (handle := ROUTES.get((scope.get("method", ""), scope.get("path", "")))) is None:
            return await self.app(scope, receive, send)
        request = Request({**scope, "app": self.app}, receive)
        try:
            response = await _respond(request, handle)
        except Exception as error:  # noqa: BLE001 - the request's boundary
            response = await response_to_error(request, error)
        return await response(scope, receive, send)


async def _respond(request: Request, handle: _Handler) -> Response:
    """Refuses a worker of another release, and names the API's release in the response."""
    key = await require_worker(request)
    request.state.error_headers = _HEADERS  # For `error_response`.
    if (worker_release := request.headers.get(RELEASE_HEADER)) != RELEASE:
        raise HTTPException(412, release_mismatch(api=RELEASE, worker=worker_release))
    if (reply := await handle(request, key)) is None:
        return Response(None, 204, _HEADERS)
    return Response(to_json(reply), 200, _HEADERS, "application/json")


async def _body(request: Request, model: type[M]) -> M:
    try:
        return model.model_validate_json(await read_workers_body(request))
    except ValidationError as error:
        raise Invalid(describe_invalid(error.errors(), model.model_fields)) from None


def _claim(request: Request, key: Credential, asked: StartRequest) -> Claim:
    return Claim(asked.job_id, asked.attempt, _slot(request, key, asked))


def _slot(request: Request, key: Credential, asked: SlotRequest) -> FreeSlot:
    holder = _holder(key, asked.worker)
    fingerprint = service_of(request).fleet.fingerprint_of(holder)
    return FreeSlot(holder, asked.hardware, asked.lowest, tuple(asked.backends), fingerprint)


def _holder(key: Credential, worker_name: str) -> str:
    """Returns the text by which leases identify the worker."""
    return f"{key.key_id or ''}:{worker_name}"
