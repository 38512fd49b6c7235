"""Each step changes the record first, then tells the queue and whoever is waiting."""

import asyncio
import contextlib
import logging
import shutil
import time
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Concatenate, ParamSpec, TypeVar

from sqlalchemy import Connection
from starlette.concurrency import run_in_threadpool

from kerneljudge._shared.hardware import full_name
from kerneljudge._shared.logs import about
from kerneljudge.models.evaluations import Priority, QueueState
from kerneljudge.models.problems import ProblemDetail
from kerneljudge.models.results import Verdict
from kerneljudge.models.submissions import Status, Submission, SubmissionRequest
from kerneljudge.models.worker_protocol import Health
from kerneljudge.settings import Settings
from kerneljudge.version import __version__
from kerneljudge_api.active_problems import Served
from kerneljudge_api.auth import keys
from kerneljudge_api.boards.response_cache import Documents
from kerneljudge_api.boards.views import Views, Wanted
from kerneljudge_api.db.engine import file_of, open_database, opening
from kerneljudge_api.db.group_commit import Grouping
from kerneljudge_api.db.notify import EVERYTHING, News
from kerneljudge_api.db.transactions import Database, Transaction
from kerneljudge_api.exceptions import Conflict, DiskFull
from kerneljudge_api.long_poll import LongPolls
from kerneljudge_api.metrics import Metrics
from kerneljudge_api.queue import jobs, lanes, leases
from kerneljudge_api.queue.lanes import NOBODY, Account
from kerneljudge_api.queue.position import Places
from kerneljudge_api.queue.scheduler import FairScheduler, FreeSlot
from kerneljudge_api.submissions import store
from kerneljudge_api.workers import registry
from kerneljudge_api.workers.wakeup import DirectDispatcher, Dispatcher, RedisDispatcher
from kerneljudge_problems.catalogue import Catalogue

P = ParamSpec("P")
T = TypeVar("T")

_log = logging.getLogger(__name__)

QUEUE_TOPIC = "queue"
_BOARDS_TOPIC = "boards"
_LISTED = 100
_LONG_WRITE_S = 1
_OUTAGE_S = 3  # The sweep writes every second.


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._places = Places()
        self._written_at = -float("inf")
        self._adding = Grouping[store.Sent, Submission](
            lambda sent: self.write(store.add_each, sent, self._places)
        )
        self._served = Served(self.read_catalogue())
        self.waiting, self.views, self.metrics = LongPolls(), Views(), Metrics()
        self.rescore_started = asyncio.Event()
        self.dispatcher: Dispatcher = (
            RedisDispatcher(settings.redis_url) if settings.redis_url else DirectDispatcher()
        )
        self.engine = open_database(settings)
        self.record, self.news = Database(self.engine), News(self.engine)
        self.documents, self.keyring = Documents(self.record), keys.Keyring(self.record)
        with opening(settings), self.record.writing() as db:
            self._served.put_in_force(Transaction(db, self.versions), self.catalogue)
            self.fleet = registry.read(db)
            """As it was at most a second ago."""

    @property
    def catalogue(self) -> Catalogue:
        return self._served.catalogue

    @property
    def versions(self) -> dict[str, str]:
        return self._served.versions

    def read_catalogue(self) -> Catalogue:
        return Catalogue.of(self.settings)

    async def write(
        self, change: Callable[Concatenate[Transaction, P], T], *args: P.args, **named: P.kwargs
    ) -> T:
        outcome, tx = await self.record.in_turn(lambda: self._commit(lambda tx: change(tx, *args, **named)))
        self.hear(tx.topics)
        self.metrics.count(tx)
        for level, message, fields in tx.events:
            _log.log(level, "%s", message, extra=about(**fields))
        if tx.tickets:
            self.waiting.announce(QUEUE_TOPIC)
            await run_in_threadpool(self.dispatcher.offer, tx.tickets, self.fleet, are_new=True)
        return outcome

    async def act(
        self,
        by: str | None,
        change: Callable[Concatenate[Transaction, P], T],
        *args: P.args,
        **named: P.kwargs,
    ) -> T:
        """A write for a maintainer, which the log of actions names."""

        def run(tx: Transaction) -> T:
            tx.actor = by
            return change(tx, *args, **named)

        return await self.write(run)

    async def write_with_catalogue(
        self, catalogue: Catalogue, change: Callable[[Transaction], T], by: str | None = None
    ) -> T:
        """Puts it in force in the same step, so that no result for an edited problem comes in between."""

        def run(tx: Transaction) -> T:
            tx.versions = catalogue.versions()
            outcome = change(tx)
            self._served.put_in_force(tx, catalogue)
            return outcome

        return await self.act(by, run)

    def hear(self, topics: Collection[str]) -> None:
        """Of a write that is committed, in whichever process."""
        if is_all := EVERYTHING in topics:
            self.waiting.announce_all()
        if is_all or _BOARDS_TOPIC in topics:
            self.documents.doubt()
        if is_all or keys.TOPIC in topics:
            self.keyring.doubt()
        for topic in topics:
            self.waiting.announce(topic)

    def check_room(self) -> None:
        """The last of the disk is kept for the verdicts of what has been acknowledged."""
        file = file_of(self.engine)
        if file and shutil.disk_usage(file.parent).free < self.settings.min_free_mb << 20:
            raise DiskFull

    async def submit(
        self, request: SubmissionRequest, idempotency_key: str | None, account: Account = NOBODY
    ) -> Submission:
        self.catalogue.check_request(request)
        self.check_room()
        return await self._adding.do(store.Sent(request, idempotency_key, account))

    async def submit_as(self, key: str, request: SubmissionRequest, account: Account = NOBODY) -> Submission:
        """A repeat gives the same submission, unless it is `fresh` or ended with no verdict of its own.

        Otherwise the key passes to a new one, and the earlier one stays in the record.
        """
        if earlier := await self.record.read(store.find, key):
            is_spent = earlier.status.is_final and (
                request.fresh or earlier.result is None or earlier.result.verdict is Verdict.SYSTEM_ERROR
            )
            if not is_spent:
                with contextlib.suppress(Conflict):
                    return await self.submit(request, key, account)
            await self.write(store.release_key, earlier.id)
        return await self.submit(request, key, account)

    async def get(self, submission_id: str, wait_s: float = 0) -> Submission:
        return await self.waiting.until(
            submission_id,
            lambda: self.record.read(store.get, submission_id, self._places),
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

    async def look_at_fleet(self, *, insist: bool = False) -> registry.WorkerRegistry:
        """A queue that could not be reached is tried again only if told to `insist`, since that is slow."""
        is_asked = insist or self.fleet.silent is not None
        silent = await run_in_threadpool(self.dispatcher.workers) if is_asked else None
        self.fleet = replace(await self.record.read(registry.read), silent=silent)
        return self.fleet

    async def health(self) -> Health:
        """Raises if the record cannot be read."""
        found = await self.look_at_fleet()
        return Health(
            status="degraded" if found.silent is None else "ok",
            version=__version__,
            queue=self.dispatcher.name,
            hardware=[group.hardware for group in found.ready],
        )

    async def queue(self) -> QueueState:
        found = await self.look_at_fleet()

        def look(db: Connection) -> QueueState:
            rota, teams = FairScheduler(db, _LISTED), Counter[str]()
            first = [row.number for _ in range(_LISTED) if (row := rota.choose(FreeSlot("", None)))]
            waiting = {priority.name.lower(): 0 for priority in Priority}
            for line in lanes.waiting(db):
                teams[line.team] += (size := lanes.size(db, line))
                waiting[line.priority.name.lower()] += size
            return QueueState(
                waiting=waiting,
                running=jobs.listed(db, Status.RUNNING, _LISTED),
                next=jobs.items(db, first),
                workers=found.ready,
                fleet=found.connected,
                teams=teams,
            )

        return await self.record.read(look)

    def _commit(self, change: Callable[[Transaction], T]) -> tuple[T, Transaction]:
        """Time in which no worker could renew a lease is not held against any."""
        with contextlib.ExitStack() as committing, self.record.writing() as db:
            committing.enter_context(self.metrics.writing())
            self._served.follow(db)
            if (started := time.monotonic()) - self._written_at > _OUTAGE_S:
                leases.renew_all(db, self.settings.lease_s)
            outcome = change(tx := Transaction(db, self.versions))
            if time.monotonic() - started > _LONG_WRITE_S:
                leases.renew_all(db, self.settings.lease_s)
            if tx.changes_boards:
                committing.enter_context(self.documents.doubted())
            more = [_BOARDS_TOPIC] * tx.changes_boards + [QUEUE_TOPIC] * bool(tx.tickets)
            self.news.send(db, [*tx.topics, *more])
        self._written_at = time.monotonic()
        return outcome, tx
