"""The API's dealings with workers. What many of them ask at once is done in one transaction."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any, NamedTuple

from sqlalchemy import Connection
from starlette.concurrency import run_in_threadpool

from kerneljudge._shared.hardware import suits
from kerneljudge.models.results import Result, Verdict
from kerneljudge.models.worker_protocol import Heartbeat, Job
from kerneljudge_api.db.group_commit import Grouping
from kerneljudge_api.db.transactions import Ticket, Transaction, now
from kerneljudge_api.queue import lanes, leases, scheduler
from kerneljudge_api.queue.lanes import Line
from kerneljudge_api.queue.scheduler import FreeSlot
from kerneljudge_api.service import QUEUE_TOPIC, Service
from kerneljudge_api.web.error_handlers import describe_failure
from kerneljudge_api.workers import registry, results
from kerneljudge_api.workers.results import Answer
from kerneljudge_problems.catalogue import UnknownProblem

_log = logging.getLogger(__name__)

_SWEEP_EVERY_S = 1
_OFFERED_OF_A_LINE = 16
_TURNED_AWAY_AT_ONCE = 500


class _Beat(NamedTuple):
    holder: str
    heartbeat: Heartbeat


_Business = _Beat | Answer | FreeSlot


class Coordinator:
    def __init__(self, desk: Service) -> None:
        self._desk = desk
        self._lease_s = desk.settings.lease_s
        self._dealing = Grouping[_Business, Any](lambda each: desk.write(self._deal_with, each))
        self._watching_since = now()

    async def claim(self, evaluation_id: str, holder: str) -> Job | None:
        return self._whole(
            await self._desk.write(leases.claim, evaluation_id, FreeSlot(holder, None), self._lease_s)
        )

    async def claim_next(
        self, asker: FreeSlot, wait_s: float, has_left: Callable[[], Awaitable[bool]]
    ) -> Job | None:
        async def look() -> Job | None:
            return None if wait_s and await has_left() else await self._dealing.do(asker)

        return self._whole(await self._desk.waiting.until(QUEUE_TOPIC, look, bool, wait_s))

    async def beat(self, holder: str, heartbeat: Heartbeat) -> list[str]:
        """The jobs that it has lost."""
        lost: list[str] = await self._dealing.do(_Beat(holder, heartbeat))
        if heartbeat.hardware not in self._desk.fleet.known:
            await self._desk.look_at_fleet()
        return lost

    async def renew(self, holder: str, evaluation_id: str, attempt: int) -> bool:
        holdings = [(holder, {evaluation_id: attempt})]
        return await self._desk.write(lambda tx: leases.renew(tx.db, holdings, self._lease_s)) == [[]]

    async def answer(self, answer: Answer) -> bool:
        """False if it changed nothing."""
        return bool(await self._dealing.do(answer))

    def chores(self) -> list[Coroutine[None, None, None]]:
        """Apart, so that a Redis that is slow to answer holds up no lease."""
        return [_forever(lambda: self._desk.write(self._sweep)), _forever(self._offer_again)]

    async def _offer_again(self) -> None:
        """Whatever the queue has lost, and what has been taken back."""
        desk = self._desk
        await desk.look_at_fleet(insist=True)
        if tickets := await desk.record.read(_fronts):
            desk.waiting.announce(QUEUE_TOPIC)
            await run_in_threadpool(desk.dispatcher.offer, tickets, desk.fleet, are_new=False)

    def _deal_with(self, tx: Transaction, each: Sequence[_Business]) -> list[object]:
        """Answers before questions, since they change whose turn it is."""
        beats = [one for one in each if isinstance(one, _Beat)]
        answers = [one for one in each if isinstance(one, Answer)]
        askers = [one for one in each if isinstance(one, FreeSlot)]
        has_gpus = any(name != "cpu" for name in self._desk.fleet.present)
        if beats:
            registry.note(tx.db, dict(beats))
        replies: dict[type, Iterator[object]] = {
            _Beat: iter(leases.renew(tx.db, [(holder, own.jobs) for holder, own in beats], self._lease_s)),
            Answer: iter(results.answer_each(tx, answers, has_gpus=has_gpus) if answers else ()),
            FreeSlot: iter(
                leases.hand_out(tx, askers, self._lease_s, self._desk.fleet.known) if askers else ()
            ),
        }
        return [next(replies[type(one)]) for one in each]

    def _whole(self, job: Job | None) -> Job | None:
        if job is None or job.request.problem is None or job.problem_source is not None:
            return job
        try:
            source = self._desk.catalogue.get(job.request.problem).source
        except UnknownProblem:  # Removed since; the worker's verdict says so.
            return job
        return job.model_copy(update={"problem_source": source})

    def _sweep(self, tx: Transaction) -> None:
        results.take_back(tx, self._lease_s)
        if not (workers := self._desk.fleet).present:
            self._watching_since = now()
        elif absent := [line for line in lanes.waiting(tx.db) if self._is_absent(line, workers)]:
            workers = replace(registry.read(tx.db), silent=workers.silent)  # One may have just joined.
            _turn_away(tx, [line for line in absent if self._is_absent(line, workers)], workers.present)

    def _is_absent(self, line: Line, workers: registry.WorkerRegistry) -> bool:
        """Hardware that has been here gets time to come back, counted while other workers are connected."""
        if line.hardware is None:
            return False
        able = [name for name in workers.known if suits(name, line.hardware, workers.known)]
        since = now() - timedelta(seconds=self._desk.settings.hardware_patience_s)
        return not any(
            name in workers.present or max(workers.last_seen.get(name) or since, self._watching_since) > since
            for name in able
        )


async def _forever(chore: Callable[[], Awaitable[None]]) -> None:
    said = None
    while True:
        try:
            await chore()
            said = None
        except Exception as error:  # noqa: BLE001 - nothing may stop it
            if (cause := describe_failure(error)) is None or cause != said:
                _log.error("The sweep failed, and will be tried again. %s", cause or "", exc_info=not cause)
            said = cause
        await asyncio.sleep(_SWEEP_EVERY_S)


def _turn_away(tx: Transaction, absent: list[Line], present: list[str]) -> None:
    left = _TURNED_AWAY_AT_ONCE
    for line in absent[:left]:
        message = f"No worker has {line.hardware!r}. The workers have: {', '.join(present)}."
        for row in scheduler.front(tx.db, line, left):
            results.finish(tx, row.id, Result.refusal(Verdict.UNSUPPORTED, message))
            left -= 1


def _fronts(db: Connection) -> list[Ticket]:
    return [
        Ticket(row.id, row.attempts, line.hardware, line.priority)
        for line in scheduler.open_lines(db)
        for row in scheduler.front(db, line, _OFFERED_OF_A_LINE)
    ]
