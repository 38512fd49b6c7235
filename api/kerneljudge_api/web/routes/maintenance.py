"""The maintainers' routes for re-scores, disqualifications, replays and pruning."""

from typing import Annotated

from fastapi import APIRouter, Body, Query, Request, Response

from kerneljudge.models.evaluations import Evaluation, Reason
from kerneljudge.models.pruning import PruneReport, PruneRequest
from kerneljudge.models.rescores import Rescore, RescoreList, RescoreRequest, RescoreStatus, Rollback
from kerneljudge.models.submissions import Submission
from kerneljudge_api.pruning.pruner import Pruner
from kerneljudge_api.rescoring import loop, runs
from kerneljudge_api.submissions import moderation
from kerneljudge_api.web import openapi_examples
from kerneljudge_api.web.authentication import Maintainer
from kerneljudge_api.web.dependencies import (
    IdempotencyKey,
    Offset,
    ServiceDep,
    SubmissionId,
    Wait,
)
from kerneljudge_api.web.routes.submissions import wait_for_evaluation

router = APIRouter(prefix="/v1", tags=["maintainers"])

_Ruling = Annotated[Reason, Body(openapi_examples=openapi_examples.RULINGS)]


@router.post("/rescores", responses={202: {"model": Rescore, "description": "It has started."}})
async def start_rescore(
    request: Annotated[RescoreRequest, Body(openapi_examples=openapi_examples.RESCORES)],
    response: Response,
    service: ServiceDep,
    actor: Maintainer,
    key: IdempotencyKey = None,
) -> Rescore:
    """Judge the selected submissions again, at the lowest priority. A dry run changes nothing."""
    if request.on_hardware:
        await service.workers.wait_until_complete()
    rescore = await loop.start(service, request, service.fleet.groups, key, actor)
    if rescore.id is not None:
        response.status_code = 202
        response.headers["Location"] = f"/v1/rescores/{rescore.id}"
    return rescore


@router.get("/rescores")
async def list_rescores(service: ServiceDep) -> RescoreList:
    """List the latest 100 re-scores."""
    return RescoreList(items=await service.database.read(runs.recent))


@router.get("/rescores/{rescore_id}")
async def get_rescore(
    rescore_id: str,
    service: ServiceDep,
    offset: Offset = 0,
    limit: Annotated[int, Query(ge=0, le=1000)] = 100,
    wait: Wait = 0,
) -> Rescore:
    """Get a re-score's progress, with a page of `changes` and a page of `ranks`."""
    await service.long_polls.until(
        rescore_id,
        lambda: service.database.read(runs.shown_status, rescore_id),
        lambda status: status is not RescoreStatus.RUNNING,
        wait,
    )
    return await service.database.read(runs.get, rescore_id, offset, limit)


@router.delete("/rescores/{rescore_id}")
async def cancel_rescore(rescore_id: str, service: ServiceDep, actor: Maintainer) -> Rescore:
    """Stop a re-score that is running, or reject one that awaits review. Its edits of problems are undone."""
    await service.write_as(actor, runs.cancel, rescore_id)
    return await get_rescore(rescore_id, service)


@router.post("/rescores/{rescore_id}/publish")
async def publish_rescore(rescore_id: str, service: ServiceDep, actor: Maintainer) -> Rescore:
    """Publish a re-score that awaits review: its results become current, and all boards change at once."""
    await loop.publish_now(service, rescore_id, actor)
    return await get_rescore(rescore_id, service)


@router.post("/rescores/{rescore_id}/rollback")
async def roll_back_rescore(
    rescore_id: str, service: ServiceDep, actor: Maintainer, body: Rollback | None = None
) -> Rescore:
    """Undo a published re-score: the earlier results and problem versions become current again."""
    await loop.roll_back(service, rescore_id, body.reason if body else None, actor)
    return await get_rescore(rescore_id, service)


@router.post("/submissions/{submission_id}/disqualify")
async def disqualify(
    submission_id: SubmissionId, body: _Ruling, service: ServiceDep, actor: Maintainer
) -> Submission:
    """Remove a submission, and the same code under any name, from its problem's leaderboards.

    Its submitter's next best takes its place.
    """
    await service.write_as(actor, moderation.add_ruling, submission_id, body, disqualifies=True)
    return await service.get_submission(submission_id)


@router.post("/submissions/{submission_id}/reinstate")
async def reinstate(
    submission_id: SubmissionId, body: _Ruling, service: ServiceDep, actor: Maintainer
) -> Submission:
    """Undo the disqualification of a submission, and of the same code under any name."""
    await service.write_as(actor, moderation.add_ruling, submission_id, body, disqualifies=False)
    return await service.get_submission(submission_id)


@router.post("/evaluations/{evaluation_id}/replay", responses={202: {"model": Evaluation}})
async def replay(
    evaluation_id: str,
    response: Response,
    service: ServiceDep,
    actor: Maintainer,
    wait: Wait = 0,
    key: IdempotencyKey = None,
) -> Evaluation:
    """Run an evaluation again with its stored seed and its version of the problem. This changes no result."""
    replay_id = await service.write_as(actor, moderation.replay, evaluation_id, key)
    evaluation = await wait_for_evaluation(service, replay_id, wait)
    response.status_code = 200 if evaluation.status.is_final else 202
    response.headers["Location"] = f"/v1/evaluations/{evaluation.id}"
    return evaluation


@router.post("/prune")
async def prune(
    request: Request,
    body: Annotated[PruneRequest, Body(openapi_examples=openapi_examples.PRUNES)],
    actor: Maintainer,
) -> PruneReport:
    """Delete finished submissions, but none that a board, a ruling or a rollback needs.

    It works for a few seconds. Send it again with `cursor` until `next` is null.
    """
    pruner: Pruner = request.app.state.pruner
    return await pruner.prune(body, actor)
