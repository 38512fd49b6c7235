"""Sending, finding and exporting submissions."""

from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import APIRouter, Body, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import Field

from kerneljudge.models.batches import JSON_LINES
from kerneljudge.models.evaluations import Evaluation, QueueState, SubmissionHistory
from kerneljudge.models.selection import Selection
from kerneljudge.models.submissions import Submission, SubmissionPage, SubmissionRequest
from kerneljudge_api import moderation
from kerneljudge_api.auth.permissions import Caller
from kerneljudge_api.exceptions import Forbidden
from kerneljudge_api.service import Service
from kerneljudge_api.submissions import store
from kerneljudge_api.submissions.search import Search
from kerneljudge_api.web import openapi_examples as examples
from kerneljudge_api.web.authentication import User
from kerneljudge_api.web.dependencies import LARGEST, Key, TheDesk, Wait

router = APIRouter(prefix="/v1", tags=["submissions"])

_WITH_EXAMPLE: dict[int | str, dict[str, Any]] = {
    200: {"content": {"application/json": {"example": examples.SUBMISSION}}}
}
_UNFINISHED = {"model": Submission, "description": "Stored, and not finished when the wait ended."}


class Listing(Selection):
    cursor: int | None = Field(default=None, ge=0, le=LARGEST)
    """The `next` of the page before."""
    limit: int = Field(default=100, ge=1, le=1000)
    source: bool = False
    """Adds `source`, `code` and `request` where the caller may see them."""


@router.post("/submissions", responses={**_WITH_EXAMPLE, 202: _UNFINISHED})
async def submit(
    request: Annotated[SubmissionRequest, Body(openapi_examples=examples.request_examples())],
    response: Response,
    desk: TheDesk,
    caller: User,
    wait: Wait = 0,
    key: Key = None,
) -> Submission:
    """Store a kernel and queue it. A repeat with the same `Idempotency-Key` gives the same submission."""
    submission = await desk.submit(caller.admit(request), caller.scoped(key), caller.account)
    if wait:
        submission = await desk.get(submission.id, wait)
    response.status_code = 200 if submission.status.is_final else 202
    response.headers["Location"] = f"/v1/submissions/{submission.id}"
    return submission


@router.get("/submissions/{submission_id}", responses=_WITH_EXAMPLE)
async def get_submission(
    submission_id: str, desk: TheDesk, caller: User, wait: Wait = 0, source: bool = False
) -> Submission:
    """Answers as soon as the submission is done or cancelled, or else when the wait ends."""
    submission = await desk.get(submission_id, wait)
    if not source:
        return caller.shown(submission)
    if not caller.sees_source(submission.submitter):
        raise Forbidden("This token may not see that source. KERNELJUDGE_SOURCE_VISIBILITY says who may.")
    return await desk.record.read(store.with_source, submission)


@router.delete("/submissions/{submission_id}")
async def cancel_submission(submission_id: str, desk: TheDesk, caller: User) -> Submission:
    """Cancel a submission that is queued or running. One that is done gives 409."""
    caller.check_owns((await desk.get(submission_id)).submitter)
    await desk.act(caller.as_maintainer, store.cancel, submission_id)
    return await desk.get(submission_id)


@router.get("/submissions")
async def list_submissions(
    listing: Annotated[Listing, Query()], desk: TheDesk, caller: User
) -> SubmissionPage:
    """One page of those that match, the newest first."""
    return await read_page(desk, caller, listing)


@router.get("/export", response_class=StreamingResponse, responses={200: {"content": {JSON_LINES: {}}}})
async def export(selection: Annotated[Selection, Query()], desk: TheDesk, caller: User) -> StreamingResponse:
    """All that match as JSON Lines, the newest first, each with its source if the caller may see it."""
    listing = Listing(**selection.model_dump(), source=True)
    first = await read_page(desk, caller, listing)

    async def lines(page: SubmissionPage) -> AsyncIterator[str]:
        while True:
            yield "".join(item.as_line() for item in page.items)
            if page.next is None:
                return
            page = await read_page(desk, caller, listing.model_copy(update={"cursor": page.next}))

    return StreamingResponse(lines(first), media_type=JSON_LINES)


@router.get("/submissions/{submission_id}/history")
async def get_history(submission_id: str, desk: TheDesk, caller: User) -> SubmissionHistory:
    """Every evaluation of it, with those that were replaced, and every ruling on it."""
    return await read_history(desk, caller, await desk.get(submission_id))


@router.get("/evaluations/{evaluation_id}")
async def get_evaluation(evaluation_id: str, desk: TheDesk, caller: User, wait: Wait = 0) -> Evaluation:
    """One evaluation, such as a replay."""
    evaluation = await await_evaluation(desk, evaluation_id, wait)
    return caller.shown_evaluation(evaluation, await desk.get(evaluation.submission_id))


@router.get("/queue")
async def get_queue(desk: TheDesk) -> QueueState:
    """What is running and waiting, and the workers."""
    return await desk.queue()


async def read_page(desk: Service, caller: Caller, listing: Listing) -> SubmissionPage:
    search = Search(listing, desk.versions, caller.where_sees_details())
    with_source = caller.sees_source if listing.source else None
    page = await desk.record.read(search.page, listing.cursor, listing.limit, with_source)
    return page.model_copy(update={"items": [caller.shown(item) for item in page.items]})


async def read_history(desk: Service, caller: Caller, submission: Submission) -> SubmissionHistory:
    history = await desk.record.read(moderation.history, submission.id)
    shown = [caller.shown_evaluation(evaluation, submission) for evaluation in history.evaluations]
    return history.model_copy(update={"evaluations": shown})


async def await_evaluation(desk: Service, evaluation_id: str, wait_s: float) -> Evaluation:
    return await desk.waiting.until(
        evaluation_id,
        lambda: desk.record.read(moderation.evaluation, evaluation_id),
        lambda found: found.status.is_final,
        wait_s,
    )
