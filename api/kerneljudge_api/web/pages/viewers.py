"""Who is looking at a page, and signing in and out."""

import re
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import parse_qs

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.responses import RedirectResponse

from kerneljudge.models.keys import Role
from kerneljudge_api.auth import sign_ins
from kerneljudge_api.auth.caller import Caller
from kerneljudge_api.auth.loopback import check_origin
from kerneljudge_api.exceptions import Forbidden
from kerneljudge_api.web.authentication import require_basic_user
from kerneljudge_api.web.dependencies import ServiceDep, service_of
from kerneljudge_api.web.pages.rendering import Account, base_url, sign_in_page
from kerneljudge_api.web.read_limits import count_read_by_key, count_read_by_visitor

router = APIRouter(include_in_schema=False)

_COOKIE = "kerneljudge_sign_in"
_LOCAL_PATH = re.compile(r"/(?![/\\])[!-~]*")
_ENDED = "You are no longer signed in: your key was revoked, or the sign-in has expired."


@dataclass(frozen=True)
class Viewer:
    """Whoever has asked for a page."""

    caller: Caller | None
    """None for a visitor, who has no valid key where one is required."""
    refusal: HTTPException | None = None
    """For a visitor, the error that a page gives if it needs a key."""

    @property
    def is_maintainer(self) -> bool:
        return self.caller is not None and self.caller.is_maintainer


async def identify_viewer(request: Request) -> Viewer:
    """Returns the viewer, by a cookie or else as any other request. Notes it for the page's header."""
    service, cookie = service_of(request), request.cookies.get(_COOKIE)
    keys = await service.key_cache.current(None)
    digest = cookie and await service.database.read(sign_ins.key_digest_of, cookie)
    if credential := keys.valid.get(digest or ""):
        count_read_by_key(request, credential)
        viewer = Viewer(Caller(credential, service.settings.source_visibility, keys.reserved_names))
    else:
        try:
            viewer = Viewer(await require_basic_user(request))
        except Forbidden as error:
            viewer = Viewer(None, HTTPException(403, str(error)))
        except HTTPException as error:
            request.state.sign_in_notice = _ENDED if cookie else ""
            viewer = Viewer(None, error)
    caller = viewer.caller
    has_key = caller is not None and not caller.is_keyless
    request.state.account = Account(
        name=_describe(caller) if caller and has_key else None,
        can_sign_in=not has_key and not viewer.is_maintainer,
        can_sign_out=credential is not None,
    )
    return viewer


AnyViewer = Annotated[Viewer, Depends(identify_viewer)]


async def _require_reader(request: Request, viewer: AnyViewer) -> Viewer:
    if viewer.refusal:
        if not (service_of(request).settings.public_boards and viewer.refusal.status_code == 401):
            raise viewer.refusal
        count_read_by_visitor(request)
    return viewer


async def _require_user(viewer: AnyViewer) -> Caller:
    if viewer.refusal:
        raise viewer.refusal
    assert viewer.caller is not None
    return viewer.caller


BoardViewer = Annotated[Viewer, Depends(_require_reader)]
"""A viewer who may read statements and boards."""
PageUser = Annotated[Caller, Depends(_require_user)]


@router.get("/login")
async def sign_in_form(request: Request, _: AnyViewer, next: str = "/") -> Response:
    return sign_in_page(request, 200, next)


@router.post("/login")
async def sign_in(request: Request, service: ServiceDep, _: AnyViewer) -> Response:
    check_origin(request)
    form = parse_qs((await request.body()).decode(errors="replace"))
    secret, target = (form.get(name, [""])[0].strip() for name in ("key", "next"))
    credential = (await service.key_cache.current(secret)).find(secret)
    if credential is None or credential.role is Role.WORKER:
        cause = "is wrong, or was revoked" if credential is None else "is a worker's, and opens no page"
        request.state.sign_in_notice = f"That key {cause}."
        return sign_in_page(request, 400, target)
    response = RedirectResponse(target if _LOCAL_PATH.fullmatch(target) else "/", 303)
    cookie, lifetime_s = await service.write(sign_ins.start, secret), int(sign_ins.LIFETIME.total_seconds())
    response.set_cookie(
        _COOKIE, cookie, lifetime_s, secure=base_url(request).startswith("https:"), httponly=True
    )
    return response


@router.post("/logout")
async def sign_out(request: Request, service: ServiceDep) -> Response:
    check_origin(request)
    if (cookie := request.cookies.get(_COOKIE)) and await service.database.read(
        sign_ins.key_digest_of, cookie
    ):
        await service.write(sign_ins.end, cookie)
    response = RedirectResponse("/", 303)
    response.delete_cookie(_COOKIE)
    return response


def _describe(caller: Caller) -> str:
    if caller.name is None:
        return "a maintainer" if caller.is_maintainer else "a user of the shared token"
    return f"{caller.name} (maintainer)" if caller.is_maintainer else caller.name
