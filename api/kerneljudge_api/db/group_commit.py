"""Group commit: the requests that arrive while one transaction is being written share the next one."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from sqlalchemy.exc import OperationalError

from kerneljudge_api.db.transactions import Transaction

T = TypeVar("T")
R = TypeVar("R")

_MAX_GROUP_SIZE = 200


@dataclass(eq=False)
class _PendingWrite:
    """One call of `GroupCommit.run` that is waiting for its transaction."""

    step: Callable[[Transaction, list[Any]], Sequence[Any]]
    item: Any
    order: int
    outcome: asyncio.Future[Any]


class GroupCommit:
    """Gathers small writes into shared transactions. Use it on the event loop only.

    A write that arrives alone starts at once. `write` is `Service.write`, which runs a function in a
    transaction.
    """

    def __init__(self, write: Callable[..., Awaitable[list[Any]]]) -> None:
        self._write = write
        self._pending: list[_PendingWrite] = []
        self._task: asyncio.Task[None] | None = None

    async def run(
        self, step: Callable[[Transaction, list[T]], Sequence[R | Exception]], item: T, *, order: int = 0
    ) -> R:
        """Passes `item` to `step` in the next transaction, and returns its outcome after the commit.

        `step` is called once with all the items that were given for it, and returns an outcome for each. An
        outcome that is an exception is raised here. Within a transaction, steps run in ascending `order`.
        """
        future: asyncio.Future[R | Exception] = asyncio.get_running_loop().create_future()
        self._pending.append(_PendingWrite(step, item, order, future))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._commit_pending())
        if isinstance(outcome := await asyncio.shield(future), Exception):
            raise outcome
        return outcome

    async def _commit_pending(self) -> None:
        while self._pending:
            group, self._pending = self._pending[:_MAX_GROUP_SIZE], self._pending[_MAX_GROUP_SIZE:]
            for pending, outcome in zip(group, await self._commit(group), strict=True):
                pending.outcome.set_result(outcome)

    async def _commit(self, group: list[_PendingWrite]) -> list[Any]:
        """Returns the outcome of each write in the group.

        If the transaction fails, each write is tried alone, so that one bad item does not fail the others.
        That is skipped if the database itself has failed.
        """
        try:
            return await self._write(_run_steps, group)
        except Exception as error:  # noqa: BLE001 - it is raised in each request
            if len(group) == 1 or isinstance(error, OperationalError):
                return [error] * len(group)
        return [(await self._commit([pending]))[0] for pending in group]


def _run_steps(tx: Transaction, group: list[_PendingWrite]) -> list[Any]:
    by_step = defaultdict(list)
    for pending in sorted(group, key=lambda pending: pending.order):
        by_step[pending.step].append(pending)
    outcomes: dict[_PendingWrite, Any] = {}
    for step, writes in by_step.items():
        outcomes.update(zip(writes, step(tx, [pending.item for pending in writes]), strict=True))
    return [outcomes[pending] for pending in group]
