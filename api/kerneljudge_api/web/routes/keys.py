"""The maintainers' routes for keys and for the action log."""

from typing import Annotated

from fastapi import APIRouter, Body, Query, Response

from kerneljudge.models.keys import ActionPage, Key, KeyList, KeyRequest, NewKey, Quota
from kerneljudge_api.auth import action_log, keys
from kerneljudge_api.web import openapi_examples
from kerneljudge_api.web.authentication import Maintainer
from kerneljudge_api.web.dependencies import MAX_NUMBER, ServiceDep

router = APIRouter(prefix="/v1", tags=["maintainers"])


@router.post("/keys", status_code=201)
async def create_key(
    request: Annotated[KeyRequest, Body(openapi_examples=openapi_examples.KEYS)],
    response: Response,
    service: ServiceDep,
    actor: Maintainer,
) -> NewKey:
    """Create a key. Once a submitter's or a maintainer's key exists, every caller needs a key."""
    response.headers["Cache-Control"] = "no-store"
    return await service.write_as(actor, keys.create, request)


@router.get("/keys")
async def list_keys(service: ServiceDep) -> KeyList:
    """List the keys, including revoked ones, without their secrets."""
    return KeyList(items=await service.database.read(keys.list_all))


@router.post("/keys/{key_id}/quota")
async def set_quota(
    key_id: str,
    quota: Annotated[Quota, Body(openapi_examples=openapi_examples.QUOTAS)],
    service: ServiceDep,
    actor: Maintainer,
) -> Key:
    """Change a key's quotas. A limit that is left out stays as it is, and null removes it."""
    return await service.write_as(actor, keys.set_quota, key_id, quota)


@router.delete("/keys/{key_id}")
async def revoke_key(key_id: str, service: ServiceDep, actor: Maintainer, cancel: bool = False) -> Key:
    """Revoke a key. What was sent with it is still judged, unless `cancel` is set."""
    return await service.write_as(actor, keys.revoke, key_id, cancel=cancel)


@router.get("/actions")
async def list_actions(
    service: ServiceDep,
    cursor: Annotated[
        int | None, Query(ge=0, le=MAX_NUMBER, description="The previous page's `next`.")
    ] = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
) -> ActionPage:
    """List what maintainers have done, the newest first."""
    return await service.database.read(action_log.page, cursor, limit)
