"""What many routes take, and how they answer a poll."""

from typing import Annotated

from fastapi import Depends, Header, Query, Request, Response
from pydantic import AfterValidator

from kerneljudge.models.submissions import MAX_WAIT_S, check_label
from kerneljudge_api.boards.response_cache import Document
from kerneljudge_api.service import Service

LARGEST = 2**62

Wait = Annotated[float, Query(ge=0, le=MAX_WAIT_S, description="Seconds to wait for it to finish.")]
Key = Annotated[str | None, Header(alias="Idempotency-Key", min_length=1, max_length=200)]
Offset = Annotated[int, Query(ge=0, le=LARGEST)]
_Words = Annotated[str, AfterValidator(check_label)] | None
Hardware = Annotated[_Words, Query(max_length=200, description="Words of its name.")]
Version = Annotated[_Words, Query(max_length=200, description="Of the problem.")]


def desk_of(request: Request) -> Service:
    desk: Service = request.app.state.desk
    return desk


async def _desk(request: Request) -> Service:
    return desk_of(request)


TheDesk = Annotated[Service, Depends(_desk)]


def conditional(request: Request, document: Document, media_type: str) -> Response:
    headers = {"ETag": document.etag, "Cache-Control": "private, no-cache"}
    known = ",".join(request.headers.getlist("If-None-Match"))
    if document.etag in known or known.strip() == "*":
        return Response(status_code=304, headers=headers)
    return Response(document.body, headers=headers, media_type=media_type)
