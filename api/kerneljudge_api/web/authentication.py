"""The guards of the routes. Each router is included behind one, and a test lists the rule of every route."""

import base64
import contextlib
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPBasic, HTTPBearer
from sqlalchemy.exc import DBAPIError

from kerneljudge.models.keys import SECRET
from kerneljudge_api.auth.keys import KeySet, digest_of
from kerneljudge_api.auth.loopback import check_keyless, check_origin
from kerneljudge_api.auth.permissions import Authenticator, Caller
from kerneljudge_api.exceptions import Forbidden
from kerneljudge_api.web.dependencies import desk_of
from kerneljudge_api.web.error_handlers import RETRY_SOON, UNAVAILABLE

BASIC = {"WWW-Authenticate": 'Basic realm="kerneljudge"'}
_BEARER = {"WWW-Authenticate": "Bearer"}


class _User(HTTPBearer):
    async def __call__(self, request: Request) -> Caller:  # type: ignore[override]
        return await _identify(request, _credentials(request, "bearer"), _BEARER)


class _Visitor(HTTPBasic):
    """For browsers, and for clients that take nothing but a URL: the key is the password."""

    async def __call__(self, request: Request) -> Caller:  # type: ignore[override]
        if (password := _password(request)) is not None and request.method != "GET":
            check_origin(request)
        return await _identify(request, password or _credentials(request, "bearer"), BASIC)


class _Worker(HTTPBearer):
    async def __call__(self, request: Request) -> str:  # type: ignore[override]
        token = _credentials(request, "bearer")
        return gate_of(request).check_worker(token, _BEARER, await _ring(request, token))


user = _User(scheme_name="HTTPBearer")
visitor = _Visitor(scheme_name="HTTPBasic")
worker_key = _Worker(scheme_name="HTTPBearer")

User = Annotated[Caller, Depends(user)]
Visitor = Annotated[Caller, Depends(visitor)]


async def maintainer(caller: User) -> str:
    """As the log of actions names it."""
    if not caller.is_maintainer:
        raise Forbidden("This is for maintainers. Send a maintainer's key, or KERNELJUDGE_MAINTAINER_TOKEN.")
    return caller.title


Maintainer = Annotated[str, Depends(maintainer)]


async def sender(request: Request) -> None:
    """Before a body is read, which FastAPI does before it asks a route's guard."""
    path = request.scope["path"]
    guard = worker_key if path.startswith("/v1/jobs/") else user if path.startswith("/v1/") else visitor
    try:
        await guard(request)
    except Forbidden as refusal:  # FastAPI would take any other kind of error for a fault of the body.
        raise HTTPException(403, str(refusal)) from None
    except DBAPIError:
        raise HTTPException(503, UNAVAILABLE, RETRY_SOON) from None


def gate_of(request: Request) -> Authenticator:
    gate: Authenticator = request.app.state.gate
    return gate


async def _identify(request: Request, token: str | None, challenge: dict[str, str]) -> Caller:
    caller = gate_of(request).identify(token, challenge, await _ring(request, token))
    if caller.is_keyless:
        check_keyless(request)
    return caller


async def _ring(request: Request, token: str | None) -> KeySet:
    return await desk_of(request).keyring.current(
        digest_of(token) if token and SECRET.fullmatch(token) else None
    )


def _credentials(request: Request, scheme: str) -> str | None:
    given, _, value = request.headers.get("Authorization", "").partition(" ")
    return value.strip() or None if given.lower() == scheme else None


def _password(request: Request) -> str | None:
    """Or the user's name, as from http://KEY@host."""
    with contextlib.suppress(ValueError):
        name, _, password = base64.b64decode(_credentials(request, "basic") or "").decode().partition(":")
        return password or name or None
    return None
