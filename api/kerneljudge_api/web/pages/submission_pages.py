"""The pages of submissions and of the queue, which always need a key where the service has any."""

from fastapi import APIRouter, Request, Response
from sqlalchemy import Connection

from kerneljudge._client.api_call import validated
from kerneljudge.models.evaluations import QueueItem
from kerneljudge.models.results import Verdict
from kerneljudge_api.submissions import rank_status, store
from kerneljudge_api.web.dependencies import MonitorDep, ServiceDep, SubmissionId
from kerneljudge_api.web.pages.rendering import PAGE_SIZE, render_page
from kerneljudge_api.web.pages.viewers import PageUser
from kerneljudge_api.web.routes.submissions import Listing, read_history, read_page
from kerneljudge_api.workers.queue_report import QueueReport

router = APIRouter(include_in_schema=False)

_FILTERS = Listing.model_fields.keys() - {"limit", "source"}


@router.get("/submissions")
async def submissions(request: Request, service: ServiceDep, caller: PageUser) -> Response:
    # A form also sends the fields that were left empty, and shared links gain parameters of their own.
    given = {
        name: value for name, value in request.query_params.items() if name in _FILTERS and value.strip()
    }
    given |= {name: given[name].lower() for name in ("verdict", "status") if name in given}
    listing = validated(Listing, {**given, "limit": PAGE_SIZE})
    page = await read_page(service, caller, listing)
    if not page.items and (listing.submitter or listing.problem or listing.tag):
        page = await read_page(service, caller, listing, ignores_case=True)
    return await render_page(request, "submissions", page=page, given=given, verdicts=list(Verdict))


@router.get("/submissions/{submission_id}")
async def submission(
    request: Request, service: ServiceDep, caller: PageUser, submission_id: SubmissionId
) -> Response:
    found = await service.get_submission(submission_id)
    history = await read_history(service, caller, found)
    sees_details = caller.sees_details(found.submitter)
    rank = await service.database.read(
        rank_status.describe, service.board_views, found, in_detail=sees_details
    )

    fleet = service.fleet

    def read_job(db: Connection) -> QueueItem | None:
        return QueueReport(db, fleet, sees_trials=caller.is_maintainer).first_job_of(found.id)

    job = None if found.status.is_final else await service.database.read(read_job)
    if caller.sees_source(found.submitter):
        found = await service.database.read(store.with_source, found)
    return await render_page(
        request, "submission", submission=caller.redact(found), history=history, rank=rank, job=job
    )


@router.get("/queue")
async def queue(request: Request, monitor: MonitorDep, caller: PageUser) -> Response:
    return await render_page(
        request, "queue", queue=await monitor.queue_state(sees_trials=caller.is_maintainer)
    )
