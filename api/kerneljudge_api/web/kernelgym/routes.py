"""Each task is an ordinary submission, found again by a key made from its id."""

import hashlib
import time
from collections.abc import Callable, Coroutine
from datetime import UTC, datetime
from typing import Any

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.routing import APIRoute
from pydantic import JsonValue

from kerneljudge.models.submissions import MAX_WAIT_S, Submission, describe_invalid
from kerneljudge_api.auth.permissions import Caller
from kerneljudge_api.exceptions import NotFound
from kerneljudge_api.service import Service
from kerneljudge_api.submissions import store
from kerneljudge_api.web.authentication import Visitor
from kerneljudge_api.web.kernelgym.models import GymRequest, GymResult, GymStatus, result_of, status_of


class _GymRoute(APIRoute):
    """Refuses a malformed request with KernelGYM's status and body."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_or_refuse(request: Request) -> Response:
            try:
                return await handle(request)
            except RequestValidationError as error:
                faults = [{**fault, "loc": fault["loc"][1:]} for fault in error.errors()]
                return _refusal(describe_invalid(faults), error.body)
            except HTTPException as error:
                if error.status_code not in (400, 415, 422):
                    raise
                return _refusal(error.detail, None)

        return handle_or_refuse


def kernelgym_routes(desk: Service) -> APIRouter:
    router, started = APIRouter(tags=["kernelgym"], route_class=_GymRoute), time.monotonic()

    async def find(task_id: str, caller: Caller) -> Submission:
        if (submission := await desk.record.read(store.find, _key(task_id, caller))) is None:
            raise NotFound(f"There is no task with the id {task_id[:100]!r}.")
        return caller.shown(submission)

    @router.get("/health")
    async def kernelgym_health() -> dict[str, JsonValue]:
        """`healthy` once tasks can be stored. Needs no key."""
        desk.check_room()
        health = await desk.health()
        return {
            "status": "healthy",
            "timestamp": datetime.now(UTC).isoformat(),
            "gpu_status": {"hardware": [*health.hardware]},
            "queue_status": {"queue": health.queue, "status": health.status},
            "uptime": round(time.monotonic() - started),
        }

    @router.post("/evaluate")
    async def kernelgym_evaluate(task: GymRequest, caller: Visitor) -> GymResult:
        """Always 200, with the task as it stands after at most half of its `timeout`."""
        request = task.as_submission().model_copy(update={"submitter": caller.name} if caller.name else {})
        submission = await desk.submit_as(_key(task.task_id, caller), caller.admit(request), caller.account)
        # A client that gave up on this request would count it against the model.
        return result_of(task.task_id, await desk.get(submission.id, min(task.timeout / 2, MAX_WAIT_S)))

    @router.get("/status/{task_id:path}")
    async def kernelgym_status(task_id: str, caller: Visitor) -> GymStatus:
        """The task's status, in KernelGYM's words."""
        return status_of(task_id, await find(task_id, caller))

    @router.get("/results/{task_id:path}")
    async def kernelgym_results(task_id: str, caller: Visitor) -> GymResult:
        """404 until there is one."""
        if not (submission := await find(task_id, caller)).status.is_final:
            raise NotFound(f"The task {task_id!r} has no result yet.")
        return result_of(task_id, submission)

    return router


def _key(task_id: str, caller: Caller) -> str:
    """With a line break, which no Idempotency-Key header can hold. Each submitter's token has its own ids."""
    text = task_id if caller.name is None else f"{caller.name}\0{task_id}"
    scope = "kernelgym\n" if caller.name is None else "kernelgym\nnamed\n"
    return scope + hashlib.sha256(text.encode(errors="replace")).hexdigest()


def _refusal(message: str, sent: object) -> JSONResponse:
    task_id = sent.get("task_id") if isinstance(sent, dict) else None
    body = {
        "error": "ValidationError",
        "message": message.encode(errors="replace").decode(),
        "error_code": "VALIDATION_ERROR",
        "task_id": task_id[:100].encode(errors="replace").decode() if isinstance(task_id, str) else None,
        "timestamp": datetime.now(UTC).isoformat(),
    }
    return JSONResponse(body, 400, {"X-Error-Code": "VALIDATION_ERROR"})
