"""The routes for workers. They take a worker's key, since a job carries the secret seed."""

from collections.abc import Callable, Coroutine
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi.routing import APIRoute

from kerneljudge.models.evaluations import BackendNames, Priority
from kerneljudge.models.submissions import Label
from kerneljudge.models.worker_protocol import (
    RELEASE_HEADER,
    Attempt,
    AttemptFailure,
    Health,
    Heartbeat,
    HeartbeatReply,
    Job,
    WorkerResult,
    release_mismatch,
)
from kerneljudge.version import RELEASE
from kerneljudge_api.auth.key_set import Credential
from kerneljudge_api.db.transactions import is_id
from kerneljudge_api.exceptions import Conflict
from kerneljudge_api.queue.scheduler import FreeSlot
from kerneljudge_api.queue.starts import Claim
from kerneljudge_api.web.authentication import require_worker
from kerneljudge_api.web.dependencies import Wait, coordinator_of, monitor_of, service_of
from kerneljudge_api.workers.results import AttemptReport

_WorkerKey = Annotated[Credential, Depends(require_worker)]
_WorkerName = Annotated[
    Label, Query(description="The worker's name, which tells apart those that share a key.")
]
_NOT_HELD = "The job was cancelled, finished or given to another worker."


class _WorkerRoute(APIRoute):
    """A route that refuses a worker of another release, and names the API's release in its responses.

    This is not a dependency, because FastAPI parses the body before it runs those, and another release may
    send a body that this one cannot parse.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def check_release_and_handle(request: Request) -> Response:
            await require_worker(request)
            request.state.error_headers = {RELEASE_HEADER: RELEASE}  # For `error_response`.
            if (worker_release := request.headers.get(RELEASE_HEADER)) != RELEASE:
                raise HTTPException(412, release_mismatch(api=RELEASE, worker=worker_release))
            response = await handle(request)
            response.headers[RELEASE_HEADER] = RELEASE
            return response

        return check_release_and_handle


router = APIRouter(prefix="/v1/jobs", tags=["workers"], route_class=_WorkerRoute)


@router.get("/greeting")
async def greet(request: Request) -> Health:
    """Check a worker's key and release, and tell it whether jobs go through Redis.

    Every route for workers gives 412 unless the `KernelJudge-Release` header names the API's own release.
    """
    return await monitor_of(request).health()


@router.post("/heartbeat")
async def post_heartbeat(request: Request, key: _WorkerKey, heartbeat: Heartbeat) -> HeartbeatReply:
    """Report the worker's state, and renew the leases of its jobs."""
    lost = await coordinator_of(request).heartbeat(_holder(key, heartbeat.name), heartbeat)
    return HeartbeatReply(lost=lost, lease_s=service_of(request).settings.lease_s)


@router.post("/{job_id}/start", responses={409: {"description": "It is not queued, or does not suit it."}})
async def start_job(
    request: Request,
    key: _WorkerKey,
    job_id: str,
    attempt: Attempt,
    worker: _WorkerName,
    hardware: Label,
    lowest: Annotated[Priority, Query(description="The lowest priority to accept.")] = Priority.RESCORE,
    backends: Annotated[BackendNames, Query(description="The worker's back ends.")] = [],  # noqa: B006
) -> Job:
    """Start a job that the worker has dequeued from Redis, and get all that is needed to judge it."""
    slot = _slot(request, _holder(key, worker), hardware, lowest, backends)
    if (
        not is_id(job_id)
        or (job := await coordinator_of(request).start(Claim(job_id, attempt, slot))) is None
    ):
        raise Conflict("The job is no longer queued, or does not suit this worker.")
    return job


@router.post("/next", response_model=Job, responses={204: {"description": "No suitable job is queued."}})
async def lease_next_job(
    request: Request,
    key: _WorkerKey,
    worker: _WorkerName,
    hardware: Label,
    lowest: Annotated[Priority, Query(description="The lowest priority to accept.")] = Priority.RESCORE,
    backends: Annotated[BackendNames, Query(description="The worker's back ends.")] = [],  # noqa: B006
    wait: Wait = 0,
) -> Job | Response:
    """Start the next job that suits the worker. This is for a worker that cannot use Redis."""
    slot = _slot(request, _holder(key, worker), hardware, lowest, backends)
    job = await coordinator_of(request).start_next(slot, wait, request.is_disconnected)
    return job or Response(status_code=204)


@router.post("/{job_id}/result", status_code=204)
async def post_result(
    request: Request,
    key: _WorkerKey,
    job_id: str,
    worker: _WorkerName,
    attempt: Attempt,
    result: WorkerResult,
) -> None:
    """Deliver a job's result. It is accepted only from the worker that holds the lease, and only once."""
    report = AttemptReport(job_id, _holder(key, worker), attempt, result)
    if not await coordinator_of(request).finish_attempt(report):
        raise Conflict(_NOT_HELD)


@router.post("/{job_id}/failure", status_code=204)
async def post_failure(
    request: Request, key: _WorkerKey, job_id: str, worker: _WorkerName, failure: AttemptFailure
) -> None:
    """Report that an attempt reached no verdict, so that the job is tried again."""
    report = AttemptReport(job_id, _holder(key, worker), failure.attempt, failure)
    if not await coordinator_of(request).finish_attempt(report):
        raise Conflict(_NOT_HELD)


def _slot(request: Request, holder: str, hardware: str, lowest: Priority, backends: list[str]) -> FreeSlot:
    return FreeSlot(
        holder, hardware, lowest, tuple(backends), service_of(request).fleet.fingerprint_of(holder)
    )


def _holder(key: Credential, worker_name: str) -> str:
    """Returns the text by which leases identify the worker."""
    return f"{key.key_id or ''}:{worker_name}"
