"""The routes for maintainers."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from kerneljudge.models.evaluations import Evaluation, Reason
from kerneljudge.models.rescores import Rescore, RescoreList, RescoreRequest
from kerneljudge.models.submissions import Submission
from kerneljudge_api import moderation
from kerneljudge_api.rescoring import loop, publish, runs
from kerneljudge_api.web.authentication import Maintainer
from kerneljudge_api.web.dependencies import Key, Offset, TheDesk, Wait
from kerneljudge_api.web.routes.submissions import await_evaluation

router = APIRouter(prefix="/v1", tags=["maintainers"])


@router.post("/rescores", responses={202: {"model": Rescore, "description": "It has started."}})
async def start_rescore(
    request: RescoreRequest, response: Response, desk: TheDesk, by: Maintainer, key: Key = None
) -> Rescore:
    """Judge the selected submissions again, behind all other work. A dry run changes nothing."""
    rescore = await loop.start(desk, request, key, by)
    if rescore.id is not None:
        response.status_code = 202
        response.headers["Location"] = f"/v1/rescores/{rescore.id}"
    return rescore


@router.get("/rescores")
async def list_rescores(desk: TheDesk) -> RescoreList:
    """The latest 100."""
    return RescoreList(items=await desk.record.read(runs.recent))


@router.get("/rescores/{rescore_id}")
async def get_rescore(
    rescore_id: str,
    desk: TheDesk,
    offset: Offset = 0,
    limit: Annotated[int, Query(ge=0, le=1000)] = 100,
    wait: Wait = 0,
) -> Rescore:
    """Its progress, and a page each of `changes` and `ranks`."""
    await desk.waiting.until(
        rescore_id, lambda: desk.record.read(runs.is_running, rescore_id), lambda running: not running, wait
    )
    return await desk.record.read(runs.get, rescore_id, offset, limit)


@router.delete("/rescores/{rescore_id}")
async def cancel_rescore(rescore_id: str, desk: TheDesk, by: Maintainer) -> Rescore:
    """Stop one that is running, or reject one that awaits review."""
    await desk.act(by, runs.cancel, rescore_id)
    return await get_rescore(rescore_id, desk)


@router.post("/rescores/{rescore_id}/publish")
async def publish_rescore(rescore_id: str, desk: TheDesk, by: Maintainer) -> Rescore:
    """Put the results of one that awaits review in force, in one step."""
    await desk.act(by, publish.publish, rescore_id)
    return await get_rescore(rescore_id, desk)


@router.post("/rescores/{rescore_id}/rollback")
async def roll_back_rescore(rescore_id: str, desk: TheDesk, by: Maintainer) -> Rescore:
    """Put the earlier results back in force, in one step."""
    await desk.act(by, publish.roll_back, rescore_id)
    return await get_rescore(rescore_id, desk)


@router.post("/submissions/{submission_id}/disqualify")
async def disqualify(submission_id: str, body: Reason, desk: TheDesk, by: Maintainer) -> Submission:
    """Take it off every board. Its submitter's next best takes its place."""
    await desk.act(by, moderation.rule, submission_id, body.reason, disqualifies=True)
    return await desk.get(submission_id)


@router.post("/submissions/{submission_id}/reinstate")
async def reinstate(submission_id: str, body: Reason, desk: TheDesk, by: Maintainer) -> Submission:
    """Undo its disqualification."""
    await desk.act(by, moderation.rule, submission_id, body.reason, disqualifies=False)
    return await desk.get(submission_id)


@router.post("/evaluations/{evaluation_id}/replay", responses={202: {"model": Evaluation}})
async def replay(
    evaluation_id: str, response: Response, desk: TheDesk, by: Maintainer, wait: Wait = 0, key: Key = None
) -> Evaluation:
    """Run it again with its stored seed, on its version of the problem. This changes no result."""
    evaluation = await await_evaluation(desk, await desk.act(by, moderation.replay, evaluation_id, key), wait)
    response.status_code = 200 if evaluation.status.is_final else 202
    response.headers["Location"] = f"/v1/evaluations/{evaluation.id}"
    return evaluation
