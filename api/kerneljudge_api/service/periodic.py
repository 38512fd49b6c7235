"""Repeating a background task of the API, whatever goes wrong in it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from kerneljudge_api.db.failures import describe_failure

_log = logging.getLogger(__name__)


async def repeat(name: str, task: Callable[[], Awaitable[object]], pause_s: float) -> None:
    """Runs the task until it is cancelled. A database failure that persists is logged only once."""
    logged_cause = None
    while True:
        try:
            await task()
            logged_cause = None
        except Exception as error:  # noqa: BLE001 - the loop must survive any error
            if (cause := describe_failure(error)) is None or cause != logged_cause:
                _log.error("%s failed, and will be tried again. %s", name, cause or "", exc_info=not cause)
            logged_cause = cause
            await asyncio.sleep(max(1 - pause_s, 0))
        await asyncio.sleep(pause_s)
