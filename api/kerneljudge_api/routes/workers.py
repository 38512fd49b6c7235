"""The routes for workers. A job carries the secret seed, so they take the workers' own token."""

from fastapi import APIRouter, Response

from kerneljudge.evaluations import Priority
from kerneljudge.jobs import Failure, Health, Job, Renewal
from kerneljudge.results import Result
from kerneljudge_api.refusals import Conflict
from kerneljudge_api.routes.parameters import TheDesk, Wait

router = APIRouter(prefix="/v1/jobs", tags=["workers"])


@router.get("/greeting")
async def greet(desk: TheDesk) -> Health:
    """Lets a worker check its token and learn how jobs are queued."""
    return await desk.health()


@router.post("/next", response_model=Job, responses={204: {"description": "Nothing is queued."}})
async def claim_next_job(
    desk: TheDesk, hardware: str, slot: str = "", lowest: Priority = Priority.RESCORE, wait: Wait = 0
) -> Job | Response:
    """Lease the first queued evaluation, in a service without Redis."""
    desk.dispatcher.note_worker(hardware, slot)
    return await desk.claim_next(hardware, lowest, wait) or Response(status_code=204)


@router.post("/{job_id}/claim")
async def claim_job(job_id: str, desk: TheDesk) -> Job:
    """Lease an evaluation whose id came from the queue."""
    job = await desk.claim(job_id)
    if job is None:
        raise Conflict("The job is not queued.")
    return job


@router.post("/{job_id}/renewal", status_code=204)
async def renew_lease(job_id: str, renewal: Renewal, desk: TheDesk) -> None:
    """Keep it for another lease."""
    desk.dispatcher.note_worker(renewal.hardware, renewal.slot)
    if not await desk.renew(job_id, renewal.attempt):
        raise Conflict("The job was cancelled, finished or given to another worker.")


@router.post("/{job_id}/result", status_code=204)
async def post_result(job_id: str, result: Result, desk: TheDesk) -> None:
    """The first verdict written wins."""
    if not await desk.answer(job_id, result):
        raise Conflict("The job is not waiting for a verdict.")


@router.post("/{job_id}/failure", status_code=204)
async def post_failure(job_id: str, failure: Failure, desk: TheDesk) -> None:
    """Have the job tried again."""
    if not await desk.answer(job_id, failure):
        raise Conflict("That attempt is already over.")
