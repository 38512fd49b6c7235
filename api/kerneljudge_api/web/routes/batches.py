"""The routes for batches: many submissions sent in one request."""

from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Request, Response

from kerneljudge.models.batches import JSON_LINES, MAX_BATCH_ITEMS, Batch, BatchItem, BatchStatus
from kerneljudge_api.auth.caller import Caller
from kerneljudge_api.auth.visibility import public_rejection
from kerneljudge_api.db.transactions import on_behalf_of
from kerneljudge_api.service import batch_intake
from kerneljudge_api.service.core import Service
from kerneljudge_api.submissions import batches
from kerneljudge_api.web import openapi_examples
from kerneljudge_api.web.authentication import User
from kerneljudge_api.web.batch_body import as_batch_body
from kerneljudge_api.web.dependencies import MAX_NUMBER, IdempotencyKey, ServiceDep, Wait
from kerneljudge_api.web.list_bodies import receive_items
from kerneljudge_api.web.list_splitters import JsonListSplitter, LineSplitter
from kerneljudge_api.web.request_limits import JSON_LINES_TYPES

router = APIRouter(prefix="/v1/batches", tags=["batches"])

_ITEM_SCHEMA = {"$ref": "#/components/schemas/SubmissionRequest"}
_LIST_SCHEMA = {"type": "array", "items": _ITEM_SCHEMA, "minItems": 1, "maxItems": MAX_BATCH_ITEMS}
_OBJECT_SCHEMA = {"type": "object", "properties": {"submissions": _LIST_SCHEMA}, "required": ["submissions"]}
_OPENAPI_BODY: dict[str, Any] = {
    "required": True,
    "content": {
        "application/json": {"schema": _OBJECT_SCHEMA, "examples": openapi_examples.BATCHES},
        JSON_LINES: {},
    },
}


@router.post("", openapi_extra={"requestBody": _OPENAPI_BODY}, responses={202: {"model": Batch}})
async def submit_batch(
    request: Request,
    response: Response,
    service: ServiceDep,
    caller: User,
    wait: Wait = 0,
    key: IdempotencyKey = None,
) -> Batch:
    """Submit up to 10,000 requests, as a list or as JSON Lines.

    An invalid one is reported by its position.
    """
    media_type = request.headers.get("Content-Type", "").partition(";")[0].strip().lower()
    if media_type not in ("application/json", *JSON_LINES_TYPES):
        raise HTTPException(415, f"Send the body with Content-Type: application/json or {JSON_LINES}.")

    is_json_lines = media_type in JSON_LINES_TYPES
    splitter = LineSplitter() if is_json_lines else JsonListSplitter("submissions")
    async with receive_items(request, splitter, caller.account.team) as items:
        body = as_batch_body(items, caller, is_json_lines=is_json_lines)
        batch_id = await batch_intake.submit(service, body, caller.scope_idempotency_key(key), caller)
    batch = await get_batch(batch_id, service, caller, wait=wait)
    response.status_code = 202 if batch.status is BatchStatus.RUNNING else 200
    response.headers["Location"] = f"{router.prefix}/{batch_id}"
    return batch


@router.get("/{batch_id}")
async def get_batch(
    batch_id: str,
    service: ServiceDep,
    caller: User,
    after: Annotated[
        int | None, Query(ge=0, le=MAX_NUMBER, description="The previous response's `cursor`.")
    ] = None,
    limit: Annotated[int, Query(ge=0, le=1000)] = 100,
    wait: Wait = 0,
) -> Batch:
    """Get a batch's progress, its summary and a page of its results.

    With `wait`, it waits for a result past `after` or, if that is not given, for the whole batch to finish.
    """
    if wait:
        await service.long_polls.until(
            batch_id, lambda: service.database.read(batches.has_progress, batch_id, after), bool, wait
        )
    batch = await service.database.read(batches.get, batch_id, after or 0, limit)
    owner = await service.database.read(batches.owner_of, batch_id)
    return batch.model_copy(update={"results": [_redact_item(caller, item, owner) for item in batch.results]})


@router.delete("/{batch_id}")
async def cancel_batch(batch_id: str, service: ServiceDep, caller: User) -> Batch:
    """Cancel the batch's items that are not done."""
    await _check_owns(service, caller, batch_id)
    await service.write_rows(on_behalf_of(caller.actor, batches.cancel), batch_id)
    return await get_batch(batch_id, service, caller)


@router.post("/{batch_id}/resume")
async def resume_batch(batch_id: str, service: ServiceDep, caller: User) -> Batch:
    """Submit again the items that were cancelled, or that got no score through no fault of their own."""
    await _check_owns(service, caller, batch_id)
    await batch_intake.resume(service, batch_id, caller)
    return await get_batch(batch_id, service, caller)


async def _check_owns(service: Service, caller: Caller, batch_id: str) -> None:
    caller.check_owns(await service.database.read(batches.owner_of, batch_id))


def _redact_item(caller: Caller, item: BatchItem, owner: str | None) -> BatchItem:
    if item.submission is None:
        return item if caller.sees_details(owner) else public_rejection(item)
    if not caller.knows_of(item.submission):
        return public_rejection(item)
    return BatchItem(position=item.position, submission=caller.redact(item.submission))
