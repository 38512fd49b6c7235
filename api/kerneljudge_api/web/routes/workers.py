"""The routes for workers. A job carries the secret seed, so they take a worker's key."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response

from kerneljudge.models.evaluations import Priority
from kerneljudge.models.submissions import Label
from kerneljudge.models.worker_protocol import (
    Attempt,
    Failure,
    Health,
    Heartbeat,
    Job,
    Judgement,
    Leases,
    Renewal,
)
from kerneljudge_api.exceptions import Conflict
from kerneljudge_api.queue.scheduler import FreeSlot
from kerneljudge_api.web.authentication import worker_key
from kerneljudge_api.web.dependencies import TheDesk, Wait, desk_of
from kerneljudge_api.workers.coordinator import Coordinator
from kerneljudge_api.workers.results import Answer

router = APIRouter(prefix="/v1/jobs", tags=["workers"])

_KeyId = Annotated[str, Depends(worker_key)]
_Name = Annotated[Label | None, Query(description="Its name, which tells it from others with its key.")]
_NOT_HELD = "The job was cancelled, finished or given to another worker."


@router.get("/greeting")
async def greet(desk: TheDesk) -> Health:
    """Lets a worker check its key and learn how jobs are queued."""
    return await desk.health()


@router.post("/heartbeat")
async def beat(request: Request, key: _KeyId, heartbeat: Heartbeat) -> Leases:
    """Say how the worker is, and keep its jobs for another lease."""
    lost = await _foreman(request).beat(_holder(key, heartbeat.name), heartbeat)
    return Leases(lost=lost, lease_s=desk_of(request).settings.lease_s)


@router.post("/next", response_model=Job, responses={204: {"description": "Nothing is queued."}})
async def claim_next_job(
    request: Request,
    key: _KeyId,
    hardware: Label,
    worker: _Name = None,
    slot: Annotated[str, Query(max_length=200)] = "",
    lowest: Priority = Priority.RESCORE,
    wait: Wait = 0,
) -> Job | Response:
    """Lease the evaluation whose turn it is, of those that suit the hardware."""
    if worker is None:
        desk_of(request).dispatcher.note_worker(hardware, slot)
    asker = FreeSlot(_holder(key, worker), hardware, lowest)
    return await _foreman(request).claim_next(asker, wait, request.is_disconnected) or Response(
        status_code=204
    )


@router.post("/{job_id}/claim")
async def claim_job(request: Request, key: _KeyId, job_id: str, worker: _Name = None) -> Job:
    """Lease one evaluation by its id, whatever its turn."""
    job = await _foreman(request).claim(job_id, _holder(key, worker))
    if job is None:
        raise Conflict("The job is not queued.")
    return job


@router.post("/{job_id}/renewal", status_code=204)
async def renew_lease(
    request: Request, key: _KeyId, job_id: str, renewal: Renewal, worker: _Name = None
) -> None:
    """Keep one job for another lease."""
    if not await _foreman(request).renew(_holder(key, worker), job_id, renewal.attempt):
        raise Conflict(_NOT_HELD)
    if worker is None:
        desk_of(request).dispatcher.note_worker(renewal.hardware, renewal.slot)


@router.post("/{job_id}/result", status_code=204)
async def post_result(
    request: Request,
    key: _KeyId,
    job_id: str,
    result: Judgement,
    worker: _Name = None,
    attempt: Attempt | None = None,
) -> None:
    """Only from the worker that holds the job, and only once."""
    if not await _foreman(request).answer(Answer(job_id, _holder(key, worker), attempt, result)):
        raise Conflict(_NOT_HELD)


@router.post("/{job_id}/failure", status_code=204)
async def post_failure(
    request: Request, key: _KeyId, job_id: str, failure: Failure, worker: _Name = None
) -> None:
    """Have the job tried again."""
    if not await _foreman(request).answer(Answer(job_id, _holder(key, worker), failure.attempt, failure)):
        raise Conflict(_NOT_HELD)


def _holder(key_id: str, name: str | None) -> str:
    return f"{key_id}:{name or ''}"


def _foreman(request: Request) -> Coordinator:
    foreman: Coordinator = request.app.state.foreman
    return foreman
