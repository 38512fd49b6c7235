"""The dependencies that authenticate requests.

`app.py` puts each router behind one of them, and a test lists who may call every route.
"""

import base64
import contextlib
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPBasic, HTTPBearer
from sqlalchemy.exc import DBAPIError

from kerneljudge_api.auth.authenticate import identify_user, identify_worker
from kerneljudge_api.auth.caller import Caller
from kerneljudge_api.auth.key_set import Credential
from kerneljudge_api.auth.loopback import check_keyless, check_origin
from kerneljudge_api.exceptions import Forbidden
from kerneljudge_api.web.dependencies import service_of
from kerneljudge_api.web.error_handlers import DATABASE_UNAVAILABLE, RETRY_SOON
from kerneljudge_api.web.read_limits import count_read_by_key, count_read_by_visitor

_BASIC_CHALLENGE = {"WWW-Authenticate": 'Basic realm="kerneljudge"'}
_BEARER_CHALLENGE = {"WWW-Authenticate": "Bearer"}


class _UserAuth(HTTPBearer):
    """Authentication of a submitter or maintainer by a bearer token."""

    async def __call__(self, request: Request) -> Caller:  # type: ignore[override]
        return await _identify_user(request, _authorization(request, "bearer"), _BEARER_CHALLENGE)


class _BasicUserAuth(HTTPBasic):
    """Like `_UserAuth`, but the key may also be a password, for clients that take only a URL."""

    async def __call__(self, request: Request) -> Caller:  # type: ignore[override]
        if (password := _basic_password(request)) is not None and request.method != "GET":
            check_origin(request)
        return await _identify_user(request, password or _authorization(request, "bearer"), _BASIC_CHALLENGE)


class _ReaderAuth(HTTPBearer):
    """Like `_UserAuth`, but public boards need no key. It returns only whether the caller is a maintainer."""

    async def __call__(self, request: Request) -> bool:  # type: ignore[override]
        service = service_of(request)
        may_be_visitor = service.settings.public_boards and _authorization(request, "bearer") is None
        if may_be_visitor and (await service.key_cache.current(None)).is_key_required:
            count_read_by_visitor(request)
            return False
        return (await require_user(request)).is_maintainer


async def require_worker(request: Request) -> Credential:
    """Authenticates a worker by a bearer token."""
    secret = _authorization(request, "bearer")
    return identify_worker(await service_of(request).key_cache.current(secret), secret, _BEARER_CHALLENGE)


require_user = _UserAuth(scheme_name="HTTPBearer")
require_basic_user = _BasicUserAuth(scheme_name="HTTPBasic")
require_reader = _ReaderAuth(scheme_name="HTTPBearer")

User = Annotated[Caller, Depends(require_user)]
ReadsAsMaintainer = Annotated[bool, Depends(require_reader)]
BasicUser = Annotated[Caller, Depends(require_basic_user)]


async def require_maintainer(caller: User) -> str:
    """Refuses all but maintainers. Returns the name under which the action log records this one."""
    if caller.actor is None:
        raise Forbidden("This is for maintainers. Send a maintainer's key, or KERNELJUDGE_MAINTAINER_TOKEN.")
    return caller.actor


Maintainer = Annotated[str, Depends(require_maintainer)]


async def authenticate_before_body(request: Request) -> None:
    """Authenticates a request before its body is read. FastAPI reads the body before it runs dependencies."""
    path = request.scope["path"]
    try:
        if request.method == "PUT":  # Only problems are sent so, and they may be far larger than kernels.
            await require_maintainer(await require_user(request))
        elif path.startswith("/v1/"):
            await require_user(request)
        else:
            await require_basic_user(request)
    except Forbidden as error:  # FastAPI would report anything but an HTTPException as a malformed body.
        raise HTTPException(403, str(error)) from None
    except DBAPIError:
        raise HTTPException(503, DATABASE_UNAVAILABLE, RETRY_SOON) from None


async def _identify_user(request: Request, secret: str | None, challenge: dict[str, str]) -> Caller:
    service = service_of(request)
    caller = identify_user(await service.key_cache.current(secret), secret, service.settings, challenge)
    if caller.is_keyless:
        check_keyless(request)
    count_read_by_key(request, caller.credential)
    return caller


def _authorization(request: Request, scheme: str) -> str | None:
    """Returns the value of the Authorization header, if it uses that scheme."""
    given_scheme, _, value = request.headers.get("Authorization", "").partition(" ")
    return value.strip() or None if given_scheme.lower() == scheme else None


def _basic_password(request: Request) -> str | None:
    """Returns the password of Basic authentication or, as from http://KEY@host, the user name."""
    with contextlib.suppress(ValueError):
        name, _, password = base64.b64decode(_authorization(request, "basic") or "").decode().partition(":")
        return password or name or None
    return None
