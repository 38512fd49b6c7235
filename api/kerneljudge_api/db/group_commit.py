"""Doing in one step what many requests have asked for while the step before was under way."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

from sqlalchemy.exc import OperationalError

T = TypeVar("T")
R = TypeVar("R")

_MOST = 200


class Grouping(Generic[T, R]):
    """For use on the event loop only. A lone item does not wait for company."""

    def __init__(self, do_all: Callable[[list[T]], Awaitable[Sequence[R | Exception]]]) -> None:
        self._do_all = do_all
        self._waiting: list[tuple[T, asyncio.Future[R | Exception]]] = []
        self._task: asyncio.Task[None] | None = None

    async def do(self, item: T) -> R:
        future: asyncio.Future[R | Exception] = asyncio.get_running_loop().create_future()
        self._waiting.append((item, future))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._drain())
        if isinstance(outcome := await asyncio.shield(future), Exception):
            raise outcome
        return outcome

    async def _drain(self) -> None:
        while self._waiting:
            group, self._waiting = self._waiting[:_MOST], self._waiting[_MOST:]
            outcomes = await self._attempt([item for item, _ in group])
            for (_, future), outcome in zip(group, outcomes, strict=True):
                future.set_result(outcome)

    async def _attempt(self, items: list[T]) -> Sequence[R | Exception]:
        """One that cannot be done must not take the others with it."""
        try:
            return await self._do_all(items)
        except Exception as error:  # noqa: BLE001 - each request raises it
            if len(items) == 1 or isinstance(error, OperationalError):
                return [error] * len(items)
        return [(await self._attempt([item]))[0] for item in items]
