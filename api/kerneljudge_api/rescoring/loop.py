"""Starts re-scores, and moves the running ones on."""

import asyncio
import contextlib
import logging

from starlette.concurrency import run_in_threadpool

from kerneljudge._shared.hardware import find_hardware
from kerneljudge.models.rescores import Rescore, RescoreRequest, RescoreStatus
from kerneljudge_api.db.transactions import AnyRow
from kerneljudge_api.exceptions import Conflict
from kerneljudge_api.rescoring import runs
from kerneljudge_api.service import Service
from kerneljudge_api.web.error_handlers import describe_failure

_log = logging.getLogger(__name__)

_LOOK_EVERY_S = 0.25
_IDLE_S = 2  # The process that started one may have died.


async def start(
    desk: Service, request: RescoreRequest, idempotency_key: str | None, by: str | None = None
) -> Rescore:
    """It reads the problems again, since an edit is the usual cause of a re-score."""
    catalogue = await run_in_threadpool(desk.read_catalogue)
    if request.problem is not None:
        catalogue.get(request.problem)
    workers = (await desk.look_at_fleet()).ready
    if request.on_hardware and not find_hardware(request.on_hardware, [group.hardware for group in workers]):
        raise Conflict(f"No connected worker has {request.on_hardware!r}.")
    if not request.dry_run:
        desk.check_room()
    found = await desk.record.read(runs.survey, request, catalogue.versions(), workers)
    if request.dry_run:
        return Rescore(
            id=None,
            status=RescoreStatus.DRY_RUN,
            request=request,
            created_at=found.at,
            total=found.total,
            finished=0,
            estimated_s=found.estimated_s,
        )
    rescore_id = await desk.write_with_catalogue(
        catalogue, lambda tx: runs.start(tx, request, found, idempotency_key), by
    )
    desk.rescore_started.set()
    return await desk.record.read(runs.get, rescore_id, 0, 100)


async def drive_forever(desk: Service) -> None:
    while True:
        desk.rescore_started.clear()
        running = []
        try:
            running = await desk.record.read(runs.running)
            for row, unfinished in running:
                await _advance(desk, row, unfinished)
        except Exception as error:  # noqa: BLE001 - nothing may stop it
            cause = describe_failure(error)
            _log.error(
                "Re-scores could not go on, and will be tried again. %s", cause or "", exc_info=not cause
            )
            await asyncio.sleep(5)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(desk.rescore_started.wait(), _LOOK_EVERY_S if running else _IDLE_S)


async def _advance(desk: Service, row: AnyRow, unfinished: int) -> None:
    if row.cursor is not None and unfinished < runs.WINDOW:
        await desk.write(runs.feed, row, await desk.record.read(runs.next_window, row, desk.versions))
    elif row.cursor is None and not unfinished:
        await desk.write(runs.conclude, row, *await desk.record.read(runs.conclusion, row, desk.versions))
