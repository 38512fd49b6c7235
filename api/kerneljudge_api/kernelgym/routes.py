"""Each task is an ordinary submission, found again by a key made from its id."""

import hashlib
import time
from collections.abc import Callable, Coroutine, Sequence
from datetime import UTC, datetime
from typing import Any

from fastapi import APIRouter, Request, Response, params
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.routing import APIRoute
from pydantic import JsonValue

from kerneljudge.submissions import MAX_WAIT_S, Submission, describe_invalid
from kerneljudge_api.desk import Desk
from kerneljudge_api.kernelgym.messages import GymRequest, GymResult, GymStatus, result_of, status_of
from kerneljudge_api.store import UnknownSubmission


class _GymRoute(APIRoute):
    """Refuses a malformed request with KernelGYM's status and body."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_or_refuse(request: Request) -> Response:
            try:
                return await handle(request)
            except RequestValidationError as error:
                return _refusal(error)

        return handle_or_refuse


def kernelgym_routes(desk: Desk, users: Sequence[params.Depends]) -> APIRouter:
    router, started = APIRouter(tags=["kernelgym"], route_class=_GymRoute), time.monotonic()

    async def find(task_id: str) -> Submission:
        if (submission := await desk.find(_key(task_id))) is None:
            raise UnknownSubmission(f"There is no task with the id {task_id[:100]!r}.")
        return submission

    @router.get("/health")
    def kernelgym_health() -> dict[str, JsonValue]:
        """`healthy` once tasks can be stored. Needs no token."""
        health = desk.health()
        return {
            "status": "healthy",
            "timestamp": datetime.now(UTC).isoformat(),
            "gpu_status": {"hardware": [*health.hardware]},
            "queue_status": {"queue": health.queue, "status": health.status},
            "uptime": round(time.monotonic() - started),
        }

    @router.post("/evaluate", dependencies=users)
    async def kernelgym_evaluate(task: GymRequest) -> GymResult:
        """Always 200, with the task as it stands after at most half of its `timeout`."""
        submission_id = await desk.submit_as(_key(task.task_id), task.as_submission())
        # A client that gave up on this request would count it against the model.
        return result_of(task.task_id, await desk.get(submission_id, min(task.timeout / 2, MAX_WAIT_S)))

    @router.get("/status/{task_id:path}", dependencies=users)
    async def kernelgym_status(task_id: str) -> GymStatus:
        return status_of(task_id, await find(task_id))

    @router.get("/results/{task_id:path}", dependencies=users)
    async def kernelgym_results(task_id: str) -> GymResult:
        """404 until there is one."""
        if not (submission := await find(task_id)).status.is_final:
            raise UnknownSubmission(f"The task {task_id!r} has no result yet.")
        return result_of(task_id, submission)

    return router


def _key(task_id: str) -> str:
    """With a line break, which no Idempotency-Key header can hold."""
    return "kernelgym\n" + hashlib.sha256(task_id.encode(errors="replace")).hexdigest()


def _refusal(error: RequestValidationError) -> JSONResponse:
    message = describe_invalid([{**fault, "loc": fault["loc"][1:]} for fault in error.errors()])
    task_id = error.body.get("task_id") if isinstance(error.body, dict) else None
    body = {
        "error": "ValidationError",
        "message": message.encode(errors="replace").decode(),
        "error_code": "VALIDATION_ERROR",
        "task_id": task_id[:100].encode(errors="replace").decode() if isinstance(task_id, str) else None,
        "timestamp": datetime.now(UTC).isoformat(),
    }
    return JSONResponse(body, 400, {"X-Error-Code": "VALIDATION_ERROR"})
