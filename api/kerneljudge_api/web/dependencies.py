"""What many routes share: parameter types, access to the application's objects, and conditional responses."""

from typing import Annotated

from fastapi import Depends, Header, Query, Request, Response
from pydantic import AfterValidator

from kerneljudge.models.submissions import MAX_WAIT_S, check_label
from kerneljudge_api.boards.response_cache import Document
from kerneljudge_api.db.transactions import ID_CHARS
from kerneljudge_api.service.core import Service
from kerneljudge_api.submissions import store
from kerneljudge_api.workers.coordinator import Coordinator
from kerneljudge_api.workers.status import StatusMonitor

MAX_NUMBER = 2**62
"""The largest cursor or offset. It is well within the databases' integers."""
_SHORT_ID_CHARS = 8

Wait = Annotated[float, Query(ge=0, le=MAX_WAIT_S, description="The most seconds to wait for it to finish.")]
IdempotencyKey = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key",
        min_length=1,
        max_length=200,
        description="A header. A repeat with the same value stores nothing new.",
    ),
]
Offset = Annotated[int, Query(ge=0, le=MAX_NUMBER, description="How many items to skip.")]
_OptionalLabel = Annotated[str, AfterValidator(check_label)] | None
Hardware = Annotated[
    _OptionalLabel, Query(max_length=200, description="Words of the GPU's name, such as `h100`.")
]
Version = Annotated[_OptionalLabel, Query(max_length=200, description="A version of the problem.")]


def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


def monitor_of(request: Request) -> StatusMonitor:
    monitor: StatusMonitor = request.app.state.monitor
    return monitor


def coordinator_of(request: Request) -> Coordinator:
    coordinator: Coordinator = request.app.state.coordinator
    return coordinator


# These are async because FastAPI would run a plain function on another thread.
async def _service(request: Request) -> Service:
    return service_of(request)


async def _monitor(request: Request) -> StatusMonitor:
    return monitor_of(request)


async def _full_submission_id(request: Request, submission_id: str) -> str:
    """Completes an id of which only the start is given, as the pages show it."""
    if _SHORT_ID_CHARS <= len(submission_id) < ID_CHARS:
        return await service_of(request).database.read(store.full_id, submission_id.lower())
    return submission_id


SubmissionId = Annotated[str, Depends(_full_submission_id)]
ServiceDep = Annotated[Service, Depends(_service)]
MonitorDep = Annotated[StatusMonitor, Depends(_monitor)]


def conditional_response(request: Request, document: Document, media_type: str) -> Response:
    """Returns the document with its ETag, or 304 if the client says that it has that version already."""
    headers = {"ETag": document.etag, "Cache-Control": "private, no-cache"}
    client_etags = ",".join(request.headers.getlist("If-None-Match"))
    if document.etag in client_etags or client_etags.strip() == "*":
        return Response(status_code=304, headers=headers)
    return Response(document.body, headers=headers, media_type=media_type)
