"""Starting, publishing and rolling back a re-score, and the background loop that advances them."""

import asyncio
import contextlib
import logging
from collections.abc import Sequence

from kerneljudge._shared.hardware import find_hardware
from kerneljudge.models.evaluations import WorkerGroup
from kerneljudge.models.rescores import Rescore, RescoreRequest, RescoreStatus
from kerneljudge_api.db.failures import describe_failure
from kerneljudge_api.db.transactions import AnyRow
from kerneljudge_api.exceptions import Conflict
from kerneljudge_api.rescoring import edits, estimates, publish, runs
from kerneljudge_api.service.core import Service

_log = logging.getLogger(__name__)

_POLL_INTERVAL_S = 0.25
_IDLE_POLL_INTERVAL_S = 2  # Even an idle process checks, since the one that started a re-score may have died.


async def start(
    service: Service,
    request: RescoreRequest,
    workers: Sequence[WorkerGroup],
    idempotency_key: str | None = None,
    actor: str | None = None,
) -> Rescore:
    """Starts a re-score on behalf of the maintainer `actor`, or for a dry run only estimates it.

    `workers` are those that are ready.
    """
    readings = await service.database.read(edits.read_edited_files, service.settings, request)
    if request.on_hardware and not find_hardware(request.on_hardware, [group.hardware for group in workers]):
        raise Conflict(f"No connected worker has {request.on_hardware!r}.")
    if not request.dry_run:
        service.check_can_store()
    estimate = await service.database.read(estimates.estimate_size, request, readings, workers)
    if request.dry_run:
        planned = await service.database.read(edits.plan, request, readings, estimate.sizes)
        return Rescore(
            id=None,
            status=RescoreStatus.DRY_RUN,
            request=request,
            created_at=estimate.at,
            total=estimate.total,
            finished=0,
            estimated_s=estimate.estimated_s,
            **dict(planned),
        )
    rescore_id = await service.write_as(actor, runs.start, request, estimate, readings, idempotency_key)
    service.rescore_started.set()
    return await service.database.read(runs.get, rescore_id, 0, 100)


async def publish_now(service: Service, rescore_id: str, actor: str | None = None) -> None:
    """Publishes a re-score that awaits review, and returns once all of its submissions show that."""
    boards = await service.database.read(publish.boards_after, rescore_id, is_published=True)
    await service.write_as(actor, publish.publish, rescore_id, boards)
    await _apply(service, rescore_id)


async def roll_back(service: Service, rescore_id: str, reason: str | None, actor: str | None = None) -> None:
    """Rolls a published re-score back, and returns once all of its submissions show that."""
    boards = await service.database.read(publish.boards_after, rescore_id, is_published=False)
    await service.write_as(actor, publish.roll_back, rescore_id, reason, boards)
    await _apply(service, rescore_id)


async def _apply(service: Service, rescore_id: str) -> None:
    while await service.write(publish.apply_to_submissions, rescore_id):
        pass


async def advance_forever(service: Service) -> None:
    """Advances every running re-score, until the task is cancelled."""
    while True:
        service.rescore_started.clear()
        running = []
        try:
            running = await service.database.read(runs.running)
            for row, unfinished in running:
                await _advance(service, row, unfinished)
        except Exception as error:  # noqa: BLE001 - the loop must survive any error
            cause = describe_failure(error)
            _log.error(
                "Re-scores could not continue, and will be tried again. %s", cause or "", exc_info=not cause
            )
            await asyncio.sleep(5)
        with contextlib.suppress(TimeoutError):
            # In Python 3.11, `wait_for` can swallow a cancellation.
            async with asyncio.timeout(_POLL_INTERVAL_S if running else _IDLE_POLL_INTERVAL_S):
                await service.rescore_started.wait()


async def _advance(service: Service, row: AnyRow, unfinished: int) -> None:
    """Queues the re-score's next window if there is room, or concludes it if all is judged."""
    if row.applied_to is not None:
        await _apply(service, row.id)
    elif row.cursor is not None and unfinished < runs.WINDOW:
        window = await service.database.read(runs.next_window, row)
        await service.write(runs.queue_window, row, window)
    elif row.cursor is None and not unfinished:
        boards, judged = await service.database.read(runs.plan_conclusion, row)
        await service.write(runs.conclude, row, boards, judged)
