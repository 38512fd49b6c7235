"""What many routes take, and how they answer a poll."""

from typing import Annotated

from fastapi import Depends, Header, Query, Request, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBasic, HTTPBasicCredentials, HTTPBearer
from pydantic import AfterValidator

from kerneljudge.submissions import MAX_WAIT_S, check_label
from kerneljudge_api.access import Caller, Gate
from kerneljudge_api.boards.documents import Document
from kerneljudge_api.desk import Desk
from kerneljudge_api.refusals import Forbidden

LARGEST = 2**62
BASIC = {"WWW-Authenticate": 'Basic realm="kerneljudge"'}
_BEARER = {"WWW-Authenticate": "Bearer"}

Wait = Annotated[float, Query(ge=0, le=MAX_WAIT_S, description="Seconds to wait for it to finish.")]
Key = Annotated[str | None, Header(alias="Idempotency-Key", min_length=1, max_length=200)]
Offset = Annotated[int, Query(ge=0, le=LARGEST)]
_Words = Annotated[str, AfterValidator(check_label)] | None
Hardware = Annotated[_Words, Query(max_length=200, description="Words of its name.")]
Version = Annotated[_Words, Query(max_length=200, description="Of the problem.")]

_Credentials = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]
_Login = Annotated[HTTPBasicCredentials | None, Depends(HTTPBasic(auto_error=False))]


def desk_of(request: Request) -> Desk:
    desk: Desk = request.app.state.desk
    return desk


def gate_of(request: Request) -> Gate:
    gate: Gate = request.app.state.gate
    return gate


async def _desk(request: Request) -> Desk:
    return desk_of(request)


async def user(request: Request, given: _Credentials) -> Caller:
    return gate_of(request).identify(given.credentials if given else None, _BEARER)


async def visitor(request: Request, bearer: _Credentials, login: _Login) -> Caller:
    """For browsers, and for clients that take nothing but a URL: the token is the password."""
    token = login.password if login else bearer.credentials if bearer else None
    return gate_of(request).identify(token, BASIC)


async def maintainer(request: Request, given: _Credentials) -> None:
    if not (await user(request, given)).is_maintainer:
        raise Forbidden(
            "This is for maintainers. Send the value of the service's KERNELJUDGE_MAINTAINER_TOKEN."
        )


async def worker(request: Request, given: _Credentials) -> None:
    gate_of(request).check_worker(given.credentials if given else None, _BEARER)


TheDesk = Annotated[Desk, Depends(_desk)]
User = Annotated[Caller, Depends(user)]
Visitor = Annotated[Caller, Depends(visitor)]


def conditional(request: Request, document: Document, media_type: str) -> Response:
    headers = {"ETag": document.etag, "Cache-Control": "private, no-cache"}
    known = ",".join(request.headers.getlist("If-None-Match"))
    if document.etag in known or known.strip() == "*":
        return Response(status_code=304, headers=headers)
    return Response(document.body, headers=headers, media_type=media_type)
