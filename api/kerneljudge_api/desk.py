"""A submission's life: each step changes the record first, then tells the queue and whoever is waiting."""

import asyncio
import contextlib
import logging
from functools import partial

from starlette.concurrency import run_in_threadpool

from kerneljudge.jobs import Failure, Health, Job
from kerneljudge.results import Result, Verdict
from kerneljudge.settings import Settings
from kerneljudge.submissions import Status, Submission, SubmissionRequest
from kerneljudge.version import __version__
from kerneljudge_api.database import open_database
from kerneljudge_api.dispatch import DirectDispatcher, Dispatcher, RedisDispatcher
from kerneljudge_api.store import Conflict, Store, Ticket
from kerneljudge_api.waiting import Waiting
from kerneljudge_problems.catalogue import Catalogue, UnknownProblem

_log = logging.getLogger(__name__)

_QUEUE_TOPIC = "queue"
_SWEEP_EVERY_S = 1
_SWEEP_DEPTH = 100


class Desk:
    def __init__(self, settings: Settings) -> None:
        self.catalogue = Catalogue.of(settings)
        self.waiting = Waiting()
        self._dispatcher: Dispatcher = (
            RedisDispatcher(settings.redis_url) if settings.redis_url else DirectDispatcher()
        )
        self.engine = open_database(settings)
        self._store = Store(self.engine, settings.lease_s)
        self._store.renew_all()

    async def submit(self, request: SubmissionRequest, idempotency_key: str | None) -> str:
        self.catalogue.check_request(request)
        submission_id, is_new = await run_in_threadpool(self._store.add, request, idempotency_key)
        if is_new:
            await run_in_threadpool(self._dispatcher.offer, [Ticket(submission_id, 0, request.hardware)])
            self.waiting.announce(_QUEUE_TOPIC)
        return submission_id

    async def submit_as(self, key: str, request: SubmissionRequest) -> str:
        """A repeat gives the same submission, unless it is `fresh` or ended with no verdict of its own.

        Otherwise the key passes to a new one, and the earlier one stays in the record.
        """
        if earlier := await self.find(key):
            is_spent = earlier.status.is_final and (
                request.fresh or earlier.result is None or earlier.result.verdict is Verdict.SYSTEM_ERROR
            )
            if not is_spent:
                with contextlib.suppress(Conflict):
                    return await self.submit(request, key)
            await run_in_threadpool(self._store.release_key, earlier.id)
        return await self.submit(request, key)

    async def find(self, key: str) -> Submission | None:
        return await run_in_threadpool(self._store.find, key)

    async def get(self, submission_id: str, wait_s: float) -> Submission:
        look = partial(self._store.get, submission_id)
        return await self.waiting.until(submission_id, look, lambda found: found.status.is_final, wait_s)

    async def cancel(self, submission_id: str) -> Submission:
        await run_in_threadpool(self._store.cancel, submission_id)
        self.waiting.announce(submission_id)
        submission = await self.get(submission_id, 0)
        if submission.status is Status.DONE:
            raise Conflict("The submission is already done, so it cannot be cancelled.")
        return submission

    def claim(self, submission_id: str) -> Job | None:
        job = self._store.claim(submission_id)
        if job is None or job.request.problem is None:
            return job
        try:
            return job.model_copy(update={"problem_source": self.catalogue.get(job.request.problem).source})
        except UnknownProblem:  # Removed since; the worker's verdict says so.
            return job

    async def claim_next(self, hardware: str, wait_s: float) -> Job | None:
        direct = self._dispatcher
        if not isinstance(direct, DirectDispatcher):
            raise Conflict("This service queues its jobs in Redis.")
        direct.note_worker(hardware)

        def look() -> Job | None:
            suitable = (t for t in self._store.queued(_SWEEP_DEPTH) if direct.suits(t, hardware))
            return next(filter(None, (self.claim(ticket.id) for ticket in suitable)), None)

        return await self.waiting.until(_QUEUE_TOPIC, look, lambda job: job is not None, wait_s)

    def renew(self, submission_id: str, attempt: int, hardware: str) -> bool:
        if isinstance(self._dispatcher, DirectDispatcher):
            self._dispatcher.note_worker(hardware)
        return self._store.renew(submission_id, attempt)

    async def answer(self, submission_id: str, outcome: Result | Failure) -> bool:
        """False if it changed nothing. After a failure, the next sweep queues the submission again."""
        if isinstance(outcome, Result):
            changed = await run_in_threadpool(self._store.finish, submission_id, outcome)
        else:
            _log.warning("%s: attempt %d failed: %s", submission_id, outcome.attempt, outcome.reason)
            changed = await run_in_threadpool(self._store.fail, submission_id, outcome)
        self.waiting.announce(submission_id)
        return changed

    def health(self) -> Health:
        self._store.queued(1)  # Raises if the record cannot be read.
        hardware = self._dispatcher.hardware()
        status = "degraded" if hardware is None else "ok"
        return Health(
            status=status, version=__version__, queue=self._dispatcher.name, hardware=hardware or []
        )

    async def sweep_forever(self) -> None:
        """Takes jobs back from silent workers, and queues again whatever the queue has lost."""
        while True:
            try:
                for submission_id, attempt in await run_in_threadpool(self._store.expired):
                    await self.answer(
                        submission_id, Failure(attempt=attempt, reason="its worker fell silent")
                    )
                if tickets := await run_in_threadpool(self._store.queued, _SWEEP_DEPTH):
                    await run_in_threadpool(self._dispatcher.offer, tickets)
                    self.waiting.announce(_QUEUE_TOPIC)
            except Exception:  # noqa: BLE001 - nothing may stop the sweep
                _log.exception("The sweep failed, and will be tried again.")
            await asyncio.sleep(_SWEEP_EVERY_S)
