"""Every error as an RFC 9457 body whose `detail` names the cause, or as a page for a browser."""

import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from sqlalchemy.exc import OperationalError
from starlette.exceptions import HTTPException

from kerneljudge.errors import KernelJudgeError
from kerneljudge.model import Model
from kerneljudge.rescores import RescoreRequest
from kerneljudge.submissions import describe_invalid
from kerneljudge_api.pages.rendering import error_page
from kerneljudge_api.refusals import Conflict, Forbidden, Invalid, NotFound
from kerneljudge_problems.catalogue import UnknownProblem

_log = logging.getLogger(__name__)

MEDIA_TYPE = "application/problem+json"
_STATUSES = {UnknownProblem: 404, NotFound: 404, Conflict: 409, Forbidden: 403, Invalid: 422}


class ErrorBody(Model):
    type: str = "about:blank"
    title: str
    status: int
    detail: str


DOCUMENTED: dict[int | str, dict[str, Any]] = {
    "4XX": {
        "description": "The request was refused; `detail` says why.",
        "content": {MEDIA_TYPE: {"schema": ErrorBody.model_json_schema()}},
    }
}


def error_response(
    request: Request, status: int, detail: str, headers: Mapping[str, str] | None = None
) -> Response:
    text = detail.encode(errors="backslashreplace").decode()
    if "text/html" in request.headers.get("Accept", "") and not request.url.path.startswith("/v1/"):
        return error_page(status, text, headers)
    body = ErrorBody(title=HTTPStatus(status).phrase, status=status, detail=text)
    return JSONResponse(body.model_dump(), status, headers, MEDIA_TYPE)


def install_error_handlers(app: FastAPI) -> None:
    @app.exception_handler(KernelJudgeError)
    async def refused(request: Request, error: KernelJudgeError) -> Response:
        return error_response(request, _STATUSES.get(type(error), 400), str(error))

    @app.exception_handler(HTTPException)
    async def plain(request: Request, error: HTTPException) -> Response:
        detail = error.detail
        if error.status_code in (404, 405):
            detail = f"There is no route {request.method} {request.url.path[:200]}. /docs lists the routes."
        elif isinstance(error.__cause__, UnicodeError | RecursionError):
            detail = "The body is not valid JSON: it must be UTF-8, and not nested without end."
        return error_response(request, error.status_code, detail, error.headers)

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        if first["type"] == "json_invalid":
            where = f"{first['ctx']['error']}, at character {first['loc'][-1]}"
            return error_response(request, 400, f"The body is not valid JSON: {where}.")
        if isinstance(error.body, bytes) and error.body:
            return error_response(request, 415, "Send the body as JSON, with Content-Type: application/json.")
        faults = [{**fault, "loc": fault["loc"][1:]} for fault in error.errors()]
        is_of_filters = first["loc"][0] == "query" or request.url.path == "/v1/rescores"
        return error_response(
            request, 422, describe_invalid(faults, RescoreRequest.model_fields if is_of_filters else None)
        )

    @app.exception_handler(OperationalError)
    async def unavailable(request: Request, error: OperationalError) -> Response:
        _log.error("The database failed: %s", error.orig)
        return error_response(request, 503, "The database is not available. Try again.", {"Retry-After": "5"})

    @app.exception_handler(Exception)
    async def broken(request: Request, _: Exception) -> Response:
        return error_response(request, 500, "The service failed. Its log has the cause.")
