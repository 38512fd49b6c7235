"""Grouping small reads or writes: those that arrive while one transaction is running share the next one."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from sqlalchemy.exc import OperationalError

Context = TypeVar("Context")
T = TypeVar("T")
R = TypeVar("R")

_MAX_GROUP_SIZE = 200


@dataclass(eq=False)
class _PendingCall:
    """One call of `GroupedCalls.add` that is waiting for its transaction."""

    step: Callable[[Any, list[Any]], Sequence[Any]]
    item: Any
    order: int
    outcome: asyncio.Future[Any]


class GroupedCalls(Generic[Context]):
    """Gathers calls into shared transactions. Use it on the event loop only.

    A call that arrives alone starts at once. `transact` runs a function in a transaction, as
    `Service.write_rows` and `Database.read` do.
    """

    def __init__(self, transact: Callable[[Callable[[Context], list[Any]]], Awaitable[list[Any]]]) -> None:
        self._transact = transact
        self._pending: list[_PendingCall] = []
        self._task: asyncio.Task[None] | None = None

    def add(
        self, step: Callable[[Context, list[T]], Sequence[R | Exception]], item: T, *, order: int = 0
    ) -> Awaitable[R]:
        """Has `item` passed to `step` in the next transaction. Its outcome can be awaited after the commit.

        `step` is called once with all the items that were given for it, and returns an outcome for each. An
        outcome that is an exception is raised. Within a transaction, steps run in ascending `order`.
        """
        future: asyncio.Future[R] = asyncio.get_running_loop().create_future()
        self._pending.append(_PendingCall(step, item, order, future))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._run_pending())
        return future

    async def _run_pending(self) -> None:
        while self._pending:
            group, self._pending = self._pending[:_MAX_GROUP_SIZE], self._pending[_MAX_GROUP_SIZE:]
            for pending, outcome in zip(group, await self._run_group(group), strict=True):
                if pending.outcome.cancelled():
                    continue
                if isinstance(outcome, Exception):
                    pending.outcome.set_exception(outcome)
                    pending.outcome.exception()  # Or asyncio would log it if it is never awaited.
                else:
                    pending.outcome.set_result(outcome)

    async def _run_group(self, group: list[_PendingCall]) -> list[Any]:
        """Returns the outcome of each call in the group.

        If a step fails, each call is tried alone, so that one bad item does not fail the others. After any
        other error nothing is tried again: the database itself has failed, or the group may be committed.
        """
        has_step_failed = False

        def run_steps(context: Context) -> list[Any]:
            nonlocal has_step_failed
            has_step_failed = True
            outcomes = _run_steps(context, group)
            has_step_failed = False
            return outcomes

        try:
            return await self._transact(run_steps)
        except Exception as error:  # noqa: BLE001 - it is raised in each request
            if len(group) == 1 or not has_step_failed or isinstance(error, OperationalError):
                return [error] * len(group)
        return [(await self._run_group([pending]))[0] for pending in group]


def _run_steps(context: object, group: list[_PendingCall]) -> list[Any]:
    by_step = defaultdict(list)
    for pending in sorted(group, key=lambda pending: pending.order):
        by_step[pending.step].append(pending)
    outcomes: dict[_PendingCall, Any] = {}
    for step, calls in by_step.items():
        outcomes.update(zip(calls, step(context, [pending.item for pending in calls]), strict=True))
    return [outcomes[pending] for pending in group]
