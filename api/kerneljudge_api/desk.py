"""Each step changes the record first, then tells the queue and whoever is waiting."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

from sqlalchemy import Connection, insert, select
from starlette.concurrency import run_in_threadpool

from kerneljudge.evaluations import Priority, QueueState
from kerneljudge.hardware import full_name
from kerneljudge.jobs import Failure, Health, Job
from kerneljudge.problems import ProblemDetail
from kerneljudge.results import Result, Verdict
from kerneljudge.settings import Settings
from kerneljudge.submissions import Status, Submission, SubmissionRequest
from kerneljudge.version import __version__
from kerneljudge_api import jobs, settling, store
from kerneljudge_api.boards import standings
from kerneljudge_api.boards.documents import Documents
from kerneljudge_api.boards.views import Views, Wanted
from kerneljudge_api.database import open_database
from kerneljudge_api.dispatch import DirectDispatcher, Dispatcher, RedisDispatcher
from kerneljudge_api.grouping import Grouping
from kerneljudge_api.record import Record, Transaction
from kerneljudge_api.refusals import Conflict
from kerneljudge_api.schema import problem_texts
from kerneljudge_api.waiting import Waiting
from kerneljudge_problems.catalogue import Catalogue, UnknownProblem

P = ParamSpec("P")
T = TypeVar("T")

_log = logging.getLogger(__name__)

_QUEUE_TOPIC = "queue"
_SWEEP_EVERY_S = 1
_SWEEP_DEPTH = 100
_LONG_WRITE_S = 1


class Desk:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._line = jobs.Line()
        self._adding = Grouping[store.Keyed, Submission](
            lambda sent: self.write(store.add_each, sent, self._line)
        )
        self.catalogue = self.read_catalogue()
        self.versions = self.catalogue.versions()
        self.waiting = Waiting()
        self.views = Views()
        self.rescore_started = asyncio.Event()
        self.dispatcher: Dispatcher = (
            RedisDispatcher(settings.redis_url) if settings.redis_url else DirectDispatcher()
        )
        self.engine = open_database(settings)
        self.record = Record(self.engine)
        self.documents = Documents(self.record)
        with self.record.writing() as db:
            _adopt(Transaction(db, self.versions), self.catalogue)
            jobs.renew_all(db, settings.lease_s)

    def read_catalogue(self) -> Catalogue:
        return Catalogue.of(self._settings)

    async def write(
        self, change: Callable[Concatenate[Transaction, P], T], *args: P.args, **named: P.kwargs
    ) -> T:
        def run() -> tuple[T, Transaction]:
            with contextlib.ExitStack() as committing, self.record.writing() as db:
                started, tx = time.monotonic(), Transaction(db, self.versions)
                outcome = change(tx, *args, **named)
                if time.monotonic() - started > _LONG_WRITE_S:
                    jobs.renew_all(db, self._settings.lease_s)
                if tx.changes_boards:
                    committing.enter_context(self.documents.doubted())
            return outcome, tx

        outcome, tx = await self.record.in_turn(run)
        for topic in tx.topics:
            self.waiting.announce(topic)
        if tx.tickets:
            await run_in_threadpool(self.dispatcher.offer, tx.tickets, are_new=True)
            self.waiting.announce(_QUEUE_TOPIC)
        return outcome

    async def write_with_catalogue(self, catalogue: Catalogue, change: Callable[[Transaction], T]) -> T:
        """Puts it in force in the same step, so that no result for an edited problem comes in between."""

        def run(tx: Transaction) -> T:
            tx.versions = versions = catalogue.versions()
            outcome = change(tx)
            _adopt(tx, catalogue)
            self.catalogue, self.versions = catalogue, versions
            return outcome

        return await self.write(run)

    async def submit(self, request: SubmissionRequest, idempotency_key: str | None) -> Submission:
        self.catalogue.check_request(request)
        return await self._adding.do((request, idempotency_key))

    async def submit_as(self, key: str, request: SubmissionRequest) -> Submission:
        """A repeat gives the same submission, unless it is `fresh` or ended with no verdict of its own.

        Otherwise the key passes to a new one, and the earlier one stays in the record.
        """
        if earlier := await self.record.read(store.find, key):
            is_spent = earlier.status.is_final and (
                request.fresh or earlier.result is None or earlier.result.verdict is Verdict.SYSTEM_ERROR
            )
            if not is_spent:
                with contextlib.suppress(Conflict):
                    return await self.submit(request, key)
            await self.write(store.release_key, earlier.id)
        return await self.submit(request, key)

    async def get(self, submission_id: str, wait_s: float = 0) -> Submission:
        return await self.waiting.until(
            submission_id,
            lambda: self.record.read(store.get, submission_id, self._line),
            lambda found: found.status.is_final,
            wait_s,
        )

    def wanted(
        self, problem: str, hardware: str | None, version: str | None, offset: int, limit: int
    ) -> Wanted:
        return Wanted(
            problem, self.catalogue.get(problem).version, hardware or None, version or None, offset, limit
        )

    async def problem(self, name: str, hardware: str | None) -> ProblemDetail:
        present = (await self.health()).hardware
        return self.catalogue.detail(name, [full_name(hardware, present)] if hardware else present)

    async def claim(self, evaluation_id: str) -> Job | None:
        job = await self.write(jobs.claim, evaluation_id, self._settings.lease_s)
        if job is None or job.request.problem is None or job.problem_source is not None:
            return job
        try:
            return job.model_copy(update={"problem_source": self.catalogue.get(job.request.problem).source})
        except UnknownProblem:  # Removed since; the worker's verdict says so.
            return job

    async def claim_next(self, hardware: str, lowest: Priority, wait_s: float) -> Job | None:
        direct = self.dispatcher
        if not isinstance(direct, DirectDispatcher):
            raise Conflict("This service queues its jobs in Redis.")

        async def look() -> Job | None:
            for ticket in await self.record.read(jobs.queued, _SWEEP_DEPTH):
                is_fit = ticket.priority <= lowest and direct.suits(ticket, hardware)
                if is_fit and (job := await self.claim(ticket.id)):
                    return job
            return None

        return await self.waiting.until(_QUEUE_TOPIC, look, lambda job: job is not None, wait_s)

    async def renew(self, evaluation_id: str, attempt: int) -> bool:
        return await self.write(jobs.renew, evaluation_id, attempt, self._settings.lease_s)

    async def answer(self, evaluation_id: str, outcome: Result | Failure) -> bool:
        """False if it changed nothing."""
        if isinstance(outcome, Result):
            return await self.write(settling.finish, evaluation_id, outcome)
        _log.warning("%s: attempt %d failed: %s", evaluation_id, outcome.attempt, outcome.reason)
        return await self.write(settling.fail, evaluation_id, outcome)

    async def health(self) -> Health:
        await self.record.read(jobs.queued, 1)  # Raises if the record cannot be read.
        workers = await run_in_threadpool(self.dispatcher.workers)
        return Health(
            status="degraded" if workers is None else "ok",
            version=__version__,
            queue=self.dispatcher.name,
            hardware=[group.hardware for group in workers or []],
        )

    async def queue(self) -> QueueState:
        workers = await run_in_threadpool(self.dispatcher.workers) or []

        def look(db: Connection) -> QueueState:
            running, first = (
                jobs.listed(db, status, _SWEEP_DEPTH) for status in (Status.RUNNING, Status.QUEUED)
            )
            return QueueState(waiting=jobs.count_waiting(db), running=running, next=first, workers=workers)

        return await self.record.read(look)

    async def sweep_forever(self) -> None:
        """Takes jobs back from silent workers, and queues again whatever the queue has lost."""
        while True:
            try:
                await self.write(_take_back)
                if tickets := await self.record.read(jobs.queued, _SWEEP_DEPTH):
                    await run_in_threadpool(self.dispatcher.offer, tickets, are_new=False)
                    self.waiting.announce(_QUEUE_TOPIC)
            except Exception:  # noqa: BLE001 - nothing may stop the sweep
                _log.exception("The sweep failed, and will be tried again.")
            await asyncio.sleep(_SWEEP_EVERY_S)


def _take_back(tx: Transaction) -> None:
    for evaluation_id, attempt in jobs.expired(tx.db):
        _log.warning("%s: attempt %d failed: its worker fell silent", evaluation_id, attempt)
        settling.fail(tx, evaluation_id, Failure(attempt=attempt, reason="its worker fell silent"))


def _adopt(tx: Transaction, catalogue: Catalogue) -> None:
    stored = set(tx.db.scalars(select(problem_texts.c.version)))
    new = {
        version: catalogue.get(name).source for name, version in tx.versions.items() if version not in stored
    }
    if new:
        tx.db.execute(
            insert(problem_texts), [{"version": version, "source": new[version]} for version in new]
        )
    standings.build_missing(tx)
    standings.show_current(tx, tx.versions)
