"""Keys, and the log of what maintainers have done."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from kerneljudge.models.keys import ActionPage, Key, KeyList, KeyRequest, NewKey, Quota
from kerneljudge_api import moderation
from kerneljudge_api.auth import keys
from kerneljudge_api.web.authentication import Maintainer
from kerneljudge_api.web.dependencies import LARGEST, TheDesk

router = APIRouter(prefix="/v1", tags=["maintainers"])


@router.post("/keys", status_code=201)
async def create_key(request: KeyRequest, response: Response, desk: TheDesk, by: Maintainer) -> NewKey:
    """Once there is a submitter's or a maintainer's, every caller needs a key."""
    response.headers["Cache-Control"] = "no-store"
    return await desk.act(by, keys.create, request)


@router.get("/keys")
async def list_keys(desk: TheDesk) -> KeyList:
    """With those that are revoked, and without their secrets."""
    return KeyList(items=await desk.record.read(keys.listed))


@router.post("/keys/{key_id}/quota")
async def set_quota(key_id: str, quota: Quota, desk: TheDesk, by: Maintainer) -> Key:
    """A limit that is left out stays as it is, and null lifts it."""
    return await desk.act(by, keys.set_quota, key_id, quota)


@router.delete("/keys/{key_id}")
async def revoke_key(key_id: str, desk: TheDesk, by: Maintainer, cancel: bool = False) -> Key:
    """What was sent with it is still judged, unless `cancel` is set."""
    return await desk.act(by, keys.revoke, key_id, cancel=cancel)


@router.get("/actions")
async def list_actions(
    desk: TheDesk,
    cursor: Annotated[int | None, Query(ge=0, le=LARGEST, description="The last page's `next`.")] = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
) -> ActionPage:
    """What maintainers have done, the newest first."""
    return await desk.record.read(moderation.actions_before, cursor, limit)
