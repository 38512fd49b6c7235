"""KernelGYM's routes. A task is an ordinary submission, whose idempotency key is made from the task's id."""

import contextlib
import hashlib
import time
from collections.abc import Callable, Coroutine
from datetime import UTC, datetime
from typing import Annotated, Any

from fastapi import APIRouter, Body, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.routing import APIRoute
from pydantic import JsonValue

from kerneljudge.models.results import Verdict
from kerneljudge.models.submissions import MAX_WAIT_S, Submission, SubmissionRequest, describe_invalid
from kerneljudge_api.auth.caller import Caller
from kerneljudge_api.exceptions import Conflict, NotFound
from kerneljudge_api.service.core import Service
from kerneljudge_api.submissions import store
from kerneljudge_api.web import openapi_examples
from kerneljudge_api.web.authentication import BasicUser
from kerneljudge_api.web.dependencies import MonitorDep, ServiceDep
from kerneljudge_api.web.kernelgym.models import GymRequest, GymResult, GymStatus, result_of, status_of


class _GymRoute(APIRoute):
    """A route that refuses a malformed request with KernelGYM's status code and body."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_or_refuse(request: Request) -> Response:
            try:
                return await handle(request)
            except RequestValidationError as error:
                faults = [{**fault, "loc": fault["loc"][1:]} for fault in error.errors()]
                return _validation_error(describe_invalid(faults), error.body)
            except HTTPException as error:
                if error.status_code not in (400, 415, 422):
                    raise
                return _validation_error(error.detail, None)

        return handle_or_refuse


router = APIRouter(tags=["kernelgym"], route_class=_GymRoute)


@router.get("/health")
async def kernelgym_health(request: Request, monitor: MonitorDep) -> dict[str, JsonValue]:
    """Check the service's health. The status is `healthy` if tasks can be stored. Needs no key."""
    await monitor.check()
    health = await monitor.health()
    return {
        "status": "healthy",
        "timestamp": datetime.now(UTC).isoformat(),
        "gpu_status": {"hardware": [*health.hardware]},
        "queue_status": {"queue": health.queue, "status": health.status},
        "uptime": round(time.monotonic() - request.app.state.started_at),
    }


@router.post("/evaluate")
async def kernelgym_evaluate(
    task: Annotated[GymRequest, Body(openapi_examples=openapi_examples.KERNELGYM_TASKS)],
    service: ServiceDep,
    caller: BasicUser,
) -> GymResult:
    """Submit a task and wait for at most half of its `timeout`. Gives 200 even if it has not finished."""
    request = task.as_submission().model_copy(update={"submitter": caller.name} if caller.name else {})
    submission = await _submit_task(service, task.task_id, caller.authorise(request), caller)
    # The wait is short because a client whose request timed out would count that against the model.
    wait_s = min(task.timeout / 2, MAX_WAIT_S)
    return result_of(task.task_id, await service.get_submission(submission.id, wait_s))


@router.get("/status/{task_id:path}")
async def kernelgym_status(task_id: str, service: ServiceDep, caller: BasicUser) -> GymStatus:
    """Get a task's status, in KernelGYM's terms."""
    return status_of(task_id, await _find_task(service, task_id, caller))


@router.get("/results/{task_id:path}")
async def kernelgym_results(task_id: str, service: ServiceDep, caller: BasicUser) -> GymResult:
    """Get a task's result. Gives 404 until there is one."""
    if not (submission := await _find_task(service, task_id, caller)).status.is_final:
        raise NotFound(f"The task {task_id!r} has no result yet.")
    return result_of(task_id, submission)


async def _submit_task(
    service: Service, task_id: str, request: SubmissionRequest, caller: Caller
) -> Submission:
    """Returns the task's submission, which is the earlier one if the same task is sent again.

    The task's id passes to a new submission if the request differs, or if the earlier one has finished and
    either the request is `fresh` or it was cancelled or got a `system_error`. The earlier one stays stored.
    """
    key = _idempotency_key(task_id, caller)
    if earlier := await service.database.read(store.find_by_key, key):
        must_run_again = earlier.status.is_final and (
            request.fresh or earlier.result is None or earlier.result.verdict is Verdict.SYSTEM_ERROR
        )
        if not must_run_again:
            with contextlib.suppress(Conflict):
                return await service.submit(request, key, caller)
        await service.write_rows(store.release_idempotency_key, earlier.id)
    return await service.submit(request, key, caller)


async def _find_task(service: Service, task_id: str, caller: Caller) -> Submission:
    submission = await service.database.read(store.find_by_key, _idempotency_key(task_id, caller))
    if submission is None:
        raise NotFound(f"There is no task with the id {task_id[:100]!r}.")
    return caller.redact(submission)


def _idempotency_key(task_id: str, caller: Caller) -> str:
    """Returns the idempotency key of the task's submission. Each named caller has its own task ids.

    It contains a line break, so it cannot collide with a key from an Idempotency-Key header.
    """
    text = task_id if caller.name is None else f"{caller.name}\0{task_id}"
    scope = "kernelgym\n" if caller.name is None else "kernelgym\nnamed\n"
    return scope + hashlib.sha256(text.encode(errors="replace")).hexdigest()


def _validation_error(message: str, request_body: object) -> JSONResponse:
    task_id = request_body.get("task_id") if isinstance(request_body, dict) else None
    body = {
        "error": "ValidationError",
        "message": message.encode(errors="replace").decode(),
        "error_code": "VALIDATION_ERROR",
        "task_id": task_id[:100].encode(errors="replace").decode() if isinstance(task_id, str) else None,
        "timestamp": datetime.now(UTC).isoformat(),
    }
    return JSONResponse(body, 400, {"X-Error-Code": "VALIDATION_ERROR"})
