"""The public routes."""

import hashlib
from typing import Annotated, Any

from fastapi import APIRouter, Body, Header, Query, Response

from kerneljudge.boards import Leaderboard
from kerneljudge.problems import ProblemDetail, ProblemList
from kerneljudge.submissions import MAX_WAIT_S, Submission, SubmissionRequest
from kerneljudge_api import examples
from kerneljudge_api.desk import Desk
from kerneljudge_api.leaderboards import read_leaderboard

Wait = Annotated[
    float, Query(ge=0, le=MAX_WAIT_S, description="Seconds to wait for the submission to finish.")
]

_WITH_EXAMPLE: dict[int | str, dict[str, Any]] = {
    200: {"content": {"application/json": {"example": examples.SUBMISSION}}}
}


def submission_routes(desk: Desk) -> APIRouter:
    router = APIRouter(prefix="/v1/submissions", tags=["submissions"])
    unfinished = {"model": Submission, "description": "Stored, and not finished when the wait ended."}

    @router.post("", responses={**_WITH_EXAMPLE, 202: unfinished})
    async def submit(
        request: Annotated[SubmissionRequest, Body(openapi_examples=examples.request_examples())],
        response: Response,
        wait: Wait = 0,
        idempotency_key: Annotated[str | None, Header(min_length=1, max_length=200)] = None,
    ) -> Submission:
        """Store a kernel and queue it. A repeat with the same `Idempotency-Key` gives the same submission."""
        submission = await desk.get(await desk.submit(request, idempotency_key), wait)
        response.status_code = 200 if submission.status.is_final else 202
        response.headers["Location"] = f"{router.prefix}/{submission.id}"
        return submission

    @router.get("/{submission_id}", responses=_WITH_EXAMPLE)
    async def get_submission(submission_id: str, wait: Wait = 0) -> Submission:
        """Answers as soon as the submission is done or cancelled, or else when the wait ends."""
        return await desk.get(submission_id, wait)

    @router.delete("/{submission_id}")
    async def cancel_submission(submission_id: str) -> Submission:
        """Cancel a submission that is queued or running. One that is done gives 409."""
        return await desk.cancel(submission_id)

    return router


def problem_routes(desk: Desk) -> APIRouter:
    router = APIRouter(prefix="/v1", tags=["problems"])

    @router.get("/problems")
    async def list_problems() -> ProblemList:
        return ProblemList(items=desk.catalogue.summaries())

    @router.get("/problems/{name:path}")
    async def get_problem(name: str) -> ProblemDetail:
        return desk.catalogue.detail(name)

    @router.get("/leaderboards/{problem:path}", response_model=Leaderboard, responses={304: {}})
    def get_leaderboard(
        problem: str,
        hardware: Annotated[str | None, Query(max_length=200, description="Words of its name.")] = None,
        limit: Annotated[int, Query(ge=1, le=10_000)] = 100,
        if_none_match: Annotated[str, Header()] = "",
    ) -> Response:
        """Each submitter's best. By default, on the hardware with most entries."""
        board = read_leaderboard(desk.engine, problem, desk.catalogue.get(problem).version, hardware, limit)
        body = board.model_dump_json().encode()
        headers = {"ETag": f'"{hashlib.sha256(body).hexdigest()[:32]}"', "Cache-Control": "no-cache"}
        if headers["ETag"] in if_none_match:
            return Response(status_code=304, headers=headers)
        return Response(body, headers=headers, media_type="application/json")

    return router
