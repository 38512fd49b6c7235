"""Every error as an RFC 9457 body whose `detail` names the cause."""

import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from sqlalchemy.exc import OperationalError
from starlette.exceptions import HTTPException

from kerneljudge.errors import KernelJudgeError
from kerneljudge.model import Model
from kerneljudge.submissions import describe_invalid
from kerneljudge_api.store import Conflict, UnknownSubmission
from kerneljudge_problems.catalogue import UnknownProblem

_log = logging.getLogger(__name__)

MEDIA_TYPE = "application/problem+json"
_STATUSES = {UnknownProblem: 404, UnknownSubmission: 404, Conflict: 409}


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


def error_response(status: int, detail: str, headers: Mapping[str, str] | None = None) -> JSONResponse:
    text = detail.encode(errors="backslashreplace").decode()
    body = ErrorBody(title=HTTPStatus(status).phrase, status=status, detail=text)
    return JSONResponse(body.model_dump(), status, headers, MEDIA_TYPE)


def install_error_handlers(app: FastAPI) -> None:
    @app.exception_handler(KernelJudgeError)
    async def refused(_: Request, error: KernelJudgeError) -> JSONResponse:
        return error_response(_STATUSES.get(type(error), 400), str(error))

    @app.exception_handler(HTTPException)
    async def plain(request: Request, error: HTTPException) -> JSONResponse:
        detail = error.detail
        if error.status_code in (404, 405):
            detail = f"There is no route {request.method} {request.url.path[:200]}. /docs lists the routes."
        elif isinstance(error.__cause__, UnicodeError | RecursionError):
            detail = "The body is not valid JSON: it must be UTF-8, and not nested without end."
        return error_response(error.status_code, detail, error.headers)

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> JSONResponse:
        first = error.errors()[0]
        if first["type"] == "json_invalid":
            where = f"{first['ctx']['error']}, at character {first['loc'][-1]}"
            return error_response(400, f"The body is not valid JSON: {where}.")
        if isinstance(error.body, bytes) and error.body:
            return error_response(415, "Send the body as JSON, with Content-Type: application/json.")
        faults = [{**fault, "loc": fault["loc"][1:]} for fault in error.errors()]
        return error_response(422, describe_invalid(faults))

    @app.exception_handler(OperationalError)
    async def unavailable(_: Request, error: OperationalError) -> JSONResponse:
        _log.error("The database failed: %s", error.orig)
        return error_response(503, "The database is not available. Try again.", {"Retry-After": "5"})

    @app.exception_handler(Exception)
    async def broken(_: Request, __: Exception) -> JSONResponse:
        return error_response(500, "The service failed. Its log has the cause.")
