"""Turning every error into a response: an RFC 9457 body whose `detail` names the cause, or a page."""

import logging
import math
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from sqlalchemy.exc import DatabaseError, DataError
from starlette.exceptions import HTTPException

from kerneljudge.errors import KernelJudgeError
from kerneljudge.models.base import Model
from kerneljudge.models.problems import ProblemUpdate
from kerneljudge.models.rescores import RescoreRequest
from kerneljudge.models.submissions import describe_invalid
from kerneljudge_api.db.failures import DAMAGED, describe_failure, is_damage, is_disk_full
from kerneljudge_api.exceptions import (
    Conflict,
    DiskFull,
    Forbidden,
    Invalid,
    NotFound,
    OverQuota,
    Unavailable,
)
from kerneljudge_api.web.dependencies import service_of
from kerneljudge_api.web.pages.rendering import error_page
from kerneljudge_problems.catalogue import UnknownProblem

_log = logging.getLogger(__name__)

MEDIA_TYPE = "application/problem+json"
DATABASE_UNAVAILABLE = "The database is not available. Try again."
_FAILED = "The service failed. Its log has the cause."
RETRY_SOON = {"Retry-After": "5"}
_STATUSES: dict[type, int] = {UnknownProblem: 404, NotFound: 404, Conflict: 409, Forbidden: 403, Invalid: 422}
_STATUSES |= {Unavailable: 503, DiskFull: 507}


class ErrorBody(Model):
    """The body of an error response, as RFC 9457 defines it."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str


ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    "4XX": {
        "description": "The request was refused; `detail` says why.",
        "content": {MEDIA_TYPE: {"schema": ErrorBody.model_json_schema()}},
    }
}
"""The description of error responses in the OpenAPI document."""


def error_response(
    request: Request, status: int, detail: str, headers: Mapping[str, str] | None = None
) -> Response:
    """Returns the error as JSON or, for a browser outside /v1, as a page.

    It also gets the headers that the route has put in `request.state.error_headers`, if any.
    """
    service_of(request).metrics.error_responses.labels(status).inc()
    headers = {**getattr(request.state, "error_headers", {}), **(headers or {})}
    text = detail.encode(errors="backslashreplace").decode()
    if "text/html" in request.headers.get("Accept", "") and not request.url.path.startswith("/v1/"):
        return error_page(request, status, text, headers)
    body = ErrorBody(title=HTTPStatus(status).phrase, status=status, detail=text)
    return JSONResponse(body.model_dump(), status, headers, MEDIA_TYPE)


async def response_to_error(request: Request, error: Exception) -> Response:
    """Returns the response to an error from a route that FastAPI does not serve."""
    handlers = request.app.exception_handlers
    kind = next(kind for kind in type(error).__mro__ if kind in handlers)
    if kind is Exception:
        _log.error("A request failed.", exc_info=error)
    response: Response = await handlers[kind](request, error)
    return response


def install_error_handlers(app: FastAPI) -> None:
    _handle_request_errors(app)
    _handle_server_errors(app)


def _handle_request_errors(app: FastAPI) -> None:
    @app.exception_handler(OverQuota)
    async def over_quota(request: Request, error: OverQuota) -> Response:
        return error_response(request, 429, str(error), {"Retry-After": str(math.ceil(error.wait_s))})

    @app.exception_handler(KernelJudgeError)
    async def known_error(request: Request, error: KernelJudgeError) -> Response:
        headers = RETRY_SOON if isinstance(error, Unavailable) else None
        return error_response(request, _STATUSES.get(type(error), 400), str(error), headers)

    @app.exception_handler(HTTPException)
    async def http_error(request: Request, error: HTTPException) -> Response:
        detail = error.detail
        if error.status_code in (404, 405):
            detail = f"There is no route {request.method} {request.url.path[:200]}. /docs lists the routes."
        elif isinstance(error.__cause__, UnicodeError | RecursionError):
            detail = "The body is not valid JSON: it must be UTF-8, and not nested too deeply."
        return error_response(request, error.status_code, detail, error.headers)

    @app.exception_handler(RequestValidationError)
    async def validation_error(request: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        if first["type"] == "json_invalid":
            where = f"{first['ctx']['error']}, at character {first['loc'][-1]}"
            return error_response(request, 400, f"The body is not valid JSON: {where}.")
        if isinstance(error.body, bytes) and error.body:
            return error_response(request, 415, "Send the body as JSON, with Content-Type: application/json.")
        faults = [{**fault, "loc": fault["loc"][1:]} for fault in error.errors()]
        is_in_filters = first["loc"][0] == "query" or request.url.path == "/v1/rescores"
        model = ProblemUpdate if request.method == "PUT" else RescoreRequest if is_in_filters else None
        return error_response(request, 422, describe_invalid(faults, model.model_fields if model else None))


def _handle_server_errors(app: FastAPI) -> None:
    @app.exception_handler(DatabaseError)
    async def database_failure(request: Request, error: DatabaseError) -> Response:
        if (cause := describe_failure(error)) is None:
            _log.error("A request failed.", exc_info=error)
            return error_response(request, 500, _FAILED)
        _log.error("%s", cause)
        if is_disk_full(error):
            return error_response(request, 507, str(DiskFull()))
        return error_response(request, 503, DAMAGED if is_damage(error) else DATABASE_UNAVAILABLE, RETRY_SOON)

    @app.exception_handler(DataError)
    async def unstorable_value(request: Request, error: DataError) -> Response:
        _log.warning("The database refused a value: %s", error.orig)
        return error_response(request, 422, "A value is too long, too large, or has a NUL character.")

    @app.exception_handler(Exception)
    async def unexpected_error(request: Request, _: Exception) -> Response:
        return error_response(request, 500, _FAILED)
