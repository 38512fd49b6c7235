"""Many submissions at once."""

from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from kerneljudge.models.batches import JSON_LINES, MAX_BATCH_ITEMS, Batch, BatchItem, BatchStatus
from kerneljudge.models.submissions import SubmissionRequest
from kerneljudge_api.auth.permissions import Caller
from kerneljudge_api.auth.visibility import public_rejection
from kerneljudge_api.service import Service
from kerneljudge_api.submissions import batches
from kerneljudge_api.web.authentication import User
from kerneljudge_api.web.dependencies import LARGEST, Key, TheDesk, Wait
from kerneljudge_api.web.request_limits import LINES_TYPES

router = APIRouter(prefix="/v1/batches", tags=["batches"])

_ITEM = {"$ref": "#/components/schemas/SubmissionRequest"}
_LIST = {"type": "array", "items": _ITEM, "minItems": 1, "maxItems": MAX_BATCH_ITEMS}
_OBJECT = {"type": "object", "properties": {"submissions": _LIST}, "required": ["submissions"]}
_BODY: dict[str, Any] = {
    "required": True,
    "content": {"application/json": {"schema": _OBJECT}, JSON_LINES: {}},
}


@router.post("", openapi_extra={"requestBody": _BODY}, responses={202: {"model": Batch}})
async def submit_batch(
    request: Request, response: Response, desk: TheDesk, caller: User, wait: Wait = 0, key: Key = None
) -> Batch:
    """Store up to 10,000 requests, sent as a list or as JSON Lines. A bad one is reported by its position."""
    media_type = request.headers.get("Content-Type", "").partition(";")[0].strip().lower()
    if media_type not in ("application/json", *LINES_TYPES):
        raise HTTPException(415, f"Send the body with Content-Type: application/json or {JSON_LINES}.")

    def admit(item: SubmissionRequest) -> SubmissionRequest:
        desk.catalogue.check_request(item)
        return caller.admit(item)

    desk.check_room()
    body = b"".join([chunk async for chunk in request.stream()])
    items = await run_in_threadpool(batches.read_items, body, media_type in LINES_TYPES, admit)
    batch_id = await desk.write(batches.add, items, body, caller, caller.scoped(key))
    del body, items
    batch = await get_batch(batch_id, desk, caller, wait=wait)
    response.status_code = 202 if batch.status is BatchStatus.RUNNING else 200
    response.headers["Location"] = f"{router.prefix}/{batch_id}"
    return batch


@router.get("/{batch_id}")
async def get_batch(
    batch_id: str,
    desk: TheDesk,
    caller: User,
    after: Annotated[int | None, Query(ge=0, le=LARGEST, description="The last answer's `cursor`.")] = None,
    limit: Annotated[int, Query(ge=0, le=1000)] = 100,
    wait: Wait = 0,
) -> Batch:
    """Progress, a summary and a page of results. It waits for one past `after`, or else for the end."""
    if wait:
        await desk.waiting.until(
            batch_id, lambda: desk.record.read(batches.has_news, batch_id, after), bool, wait
        )
    batch = await desk.record.read(batches.get, batch_id, after or 0, limit)
    owner = await desk.record.read(batches.owner_of, batch_id)
    return batch.model_copy(update={"results": [_shown(caller, item, owner) for item in batch.results]})


@router.delete("/{batch_id}")
async def cancel_batch(batch_id: str, desk: TheDesk, caller: User) -> Batch:
    """Cancel its items that are not done."""
    await _check_owns(desk, caller, batch_id)
    await desk.act(caller.as_maintainer, batches.cancel, batch_id)
    return await get_batch(batch_id, desk, caller)


@router.post("/{batch_id}/resume")
async def resume_batch(batch_id: str, desk: TheDesk, caller: User) -> Batch:
    """Submit again its items that were cancelled, or got a null score that is not theirs to answer for."""
    await _check_owns(desk, caller, batch_id)
    desk.check_room()
    await desk.act(caller.as_maintainer, batches.resume, batch_id, caller.account)
    return await get_batch(batch_id, desk, caller)


async def _check_owns(desk: Service, caller: Caller, batch_id: str) -> None:
    caller.check_owns(await desk.record.read(batches.owner_of, batch_id))


def _shown(caller: Caller, item: BatchItem, owner: str | None) -> BatchItem:
    if item.submission is None:
        return item if caller.sees_details(owner) else public_rejection(item)
    return BatchItem(position=item.position, submission=caller.shown(item.submission))
