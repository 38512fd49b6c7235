"""The routes for workers. A job carries the secret seed, so they take the workers' own token."""

from fastapi import APIRouter, Response

from kerneljudge.jobs import Failure, Health, Job, Renewal
from kerneljudge.results import Result
from kerneljudge_api.desk import Desk
from kerneljudge_api.routes import Wait
from kerneljudge_api.store import Conflict


def job_routes(desk: Desk) -> APIRouter:
    router = APIRouter(prefix="/v1/jobs", tags=["workers"])

    @router.get("/greeting")
    def greet() -> Health:
        """Lets a worker check its token and learn how jobs are queued."""
        return desk.health()

    @router.post("/next", response_model=Job, responses={204: {"description": "Nothing is queued."}})
    async def claim_next_job(hardware: str, wait: Wait = 0) -> Job | Response:
        """Lease the oldest queued submission, in a service without Redis."""
        return await desk.claim_next(hardware, wait) or Response(status_code=204)

    @router.post("/{submission_id}/claim")
    def claim_job(submission_id: str) -> Job:
        """Lease a submission whose id came from the queue."""
        job = desk.claim(submission_id)
        if job is None:
            raise Conflict("The submission is not queued.")
        return job

    @router.post("/{submission_id}/renewal", status_code=204)
    def renew_lease(submission_id: str, renewal: Renewal) -> None:
        if not desk.renew(submission_id, renewal.attempt, renewal.hardware):
            raise Conflict("The submission was cancelled, finished or given to another worker.")

    @router.post("/{submission_id}/result", status_code=204)
    async def post_result(submission_id: str, result: Result) -> None:
        """The first verdict written wins."""
        if not await desk.answer(submission_id, result):
            raise Conflict("The submission is not waiting for a verdict.")

    @router.post("/{submission_id}/failure", status_code=204)
    async def post_failure(submission_id: str, failure: Failure) -> None:
        """Have the submission tried again."""
        if not await desk.answer(submission_id, failure):
            raise Conflict("That attempt is already over.")

    return router
