"""The routes for sending, finding and exporting submissions, and for looking at the queue."""

from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import APIRouter, Body, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import Field

from kerneljudge.models.batches import JSON_LINES
from kerneljudge.models.evaluations import Evaluation, QueueState, SubmissionHistory
from kerneljudge.models.selection import Selection
from kerneljudge.models.submissions import Submission, SubmissionPage, SubmissionRequest
from kerneljudge_api.auth.caller import Caller
from kerneljudge_api.db.transactions import on_behalf_of
from kerneljudge_api.exceptions import Forbidden
from kerneljudge_api.service.core import Service
from kerneljudge_api.submissions import cancellation, history, store
from kerneljudge_api.submissions.search import Search
from kerneljudge_api.web import openapi_examples
from kerneljudge_api.web.authentication import User
from kerneljudge_api.web.dependencies import (
    MAX_NUMBER,
    IdempotencyKey,
    MonitorDep,
    ServiceDep,
    SubmissionId,
    Wait,
)

router = APIRouter(prefix="/v1", tags=["submissions"])

_WITH_EXAMPLE: dict[int | str, dict[str, Any]] = {
    200: {"content": {"application/json": {"example": openapi_examples.SUBMISSION}}}
}
_UNFINISHED = {"model": Submission, "description": "It is stored, but had not finished when the wait ended."}


class Listing(Selection):
    """The filters and the paging of a list of submissions."""

    cursor: int | None = Field(default=None, ge=0, le=MAX_NUMBER)
    """The previous page's `next`."""
    limit: int = Field(default=100, ge=1, le=1000)
    source: bool = False
    """Whether to add `source`, `code` and `request`, where the caller may see them."""


@router.post("/submissions", responses={**_WITH_EXAMPLE, 202: _UNFINISHED})
async def submit(
    request: Annotated[SubmissionRequest, Body(openapi_examples=openapi_examples.request_examples())],
    response: Response,
    service: ServiceDep,
    caller: User,
    wait: Wait = 0,
    key: IdempotencyKey = None,
) -> Submission:
    """Submit a kernel to be judged. A repeat with the same `Idempotency-Key` gives the same submission."""
    submission = await service.submit(caller.authorise(request), caller.scope_idempotency_key(key), caller)
    if wait:
        submission = await service.get_submission(submission.id, wait)
    response.status_code = 200 if submission.status.is_final else 202
    response.headers["Location"] = f"/v1/submissions/{submission.id}"
    return submission


@router.get("/submissions/{submission_id}", responses=_WITH_EXAMPLE)
async def get_submission(
    submission_id: SubmissionId, service: ServiceDep, caller: User, wait: Wait = 0, source: bool = False
) -> Submission:
    """Get a submission.

    With `wait`, it answers once the submission is done or cancelled, or the wait ends.
    """
    submission = await service.get_submission(submission_id, wait)
    if not source or not caller.knows_of(submission):
        return caller.redact(submission)
    if not caller.sees_source(submission.submitter):
        raise Forbidden("This token may not see that source. KERNELJUDGE_SOURCE_VISIBILITY says who may.")
    return await service.database.read(store.with_source, submission)


@router.delete("/submissions/{submission_id}")
async def cancel_submission(submission_id: SubmissionId, service: ServiceDep, caller: User) -> Submission:
    """Cancel a submission that is queued or running. One that is done gives 409."""
    submission = await service.get_submission(submission_id)
    caller.check_knows_of(submission)
    caller.check_owns(submission.submitter)
    await service.write_rows(on_behalf_of(caller.actor, cancellation.cancel), submission_id)
    return await service.get_submission(submission_id)


@router.get("/submissions")
async def list_submissions(
    listing: Annotated[Listing, Query()], service: ServiceDep, caller: User
) -> SubmissionPage:
    """List one page of the submissions that match, the newest first."""
    return await read_page(service, caller, listing)


@router.get("/export", response_class=StreamingResponse, responses={200: {"content": {JSON_LINES: {}}}})
async def export(
    selection: Annotated[Selection, Query()], service: ServiceDep, caller: User
) -> StreamingResponse:
    """Export all submissions that match as JSON Lines, the newest first, with the source that you may see."""
    listing = Listing(**selection.model_dump(), source=True)
    first = await read_page(service, caller, listing)

    async def lines(page: SubmissionPage) -> AsyncIterator[str]:
        while True:
            yield "".join(item.as_line() for item in page.items)
            if page.next is None:
                return
            page = await read_page(service, caller, listing.model_copy(update={"cursor": page.next}))

    return StreamingResponse(lines(first), media_type=JSON_LINES)


@router.get("/submissions/{submission_id}/history")
async def get_history(submission_id: SubmissionId, service: ServiceDep, caller: User) -> SubmissionHistory:
    """Get all of a submission's evaluations, including superseded ones, and all rulings on it."""
    return await read_history(service, caller, await service.get_submission(submission_id))


@router.get("/evaluations/{evaluation_id}")
async def get_evaluation(evaluation_id: str, service: ServiceDep, caller: User, wait: Wait = 0) -> Evaluation:
    """Get one evaluation, such as a replay."""
    evaluation = await wait_for_evaluation(service, evaluation_id, wait)
    return caller.redact_evaluation(evaluation, await service.get_submission(evaluation.submission_id))


@router.get("/queue")
async def get_queue(monitor: MonitorDep, caller: User) -> QueueState:
    """Get the running jobs, the others with what each waits for, and the workers."""
    return await monitor.queue_state(sees_trials=caller.is_maintainer)


async def read_page(
    service: Service, caller: Caller, listing: Listing, *, ignores_case: bool = False
) -> SubmissionPage:
    """Returns one page of submissions, as the caller may see them."""
    search = Search(listing, caller.where_sees_details(), caller.is_maintainer, ignores_case)
    with_source = caller.sees_source if listing.source else None
    page = await service.database.read(search.page, listing.cursor, listing.limit, with_source)
    return SubmissionPage(items=[caller.redact(item) for item in page.items], next=page.next)


async def read_history(service: Service, caller: Caller, submission: Submission) -> SubmissionHistory:
    """Returns the submission's history, as the caller may see it."""
    full = await service.database.read(history.of_submission, submission.id)
    redacted = [caller.redact_evaluation(evaluation, submission) for evaluation in full.evaluations]
    return SubmissionHistory(evaluations=redacted, rulings=full.rulings)


async def wait_for_evaluation(service: Service, evaluation_id: str, wait_s: float) -> Evaluation:
    """Returns the evaluation, after waiting up to `wait_s` for it to finish."""
    return await service.long_polls.until(
        evaluation_id,
        lambda: service.database.read(history.get_evaluation, evaluation_id),
        lambda found: found.status.is_final,
        wait_s,
    )
