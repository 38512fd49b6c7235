"""The application service: the one way in which the API writes to the database."""

import asyncio
import contextlib
import logging
import shutil
import time
from collections.abc import Callable, Collection, Sequence
from typing import Concatenate, ParamSpec, TypeVar

from starlette.concurrency import run_in_threadpool

from kerneljudge._shared.logs import log_fields
from kerneljudge.models.submissions import Submission, SubmissionRequest
from kerneljudge.settings import Settings
from kerneljudge_api.auth.authenticate import load_tokens
from kerneljudge_api.auth.key_set import KEYS_TOPIC, KeyCache
from kerneljudge_api.boards.response_cache import ResponseCache
from kerneljudge_api.boards.views import BoardViews
from kerneljudge_api.db.engine import explain_open_errors, open_database, sqlite_file
from kerneljudge_api.db.group_commit import GroupCommit
from kerneljudge_api.db.notify import ALL_TOPICS, Notifier
from kerneljudge_api.db.transactions import Database, QueuedJob, Transaction
from kerneljudge_api.exceptions import DiskFull
from kerneljudge_api.queue import leases
from kerneljudge_api.queue.lanes import Account
from kerneljudge_api.queue.position import QueuePositions
from kerneljudge_api.queue.wakeup import RedisWakeups
from kerneljudge_api.service.active_problems import ActiveProblems
from kerneljudge_api.service.long_poll import LongPolls
from kerneljudge_api.service.metrics import Metrics
from kerneljudge_api.submissions import singles, store
from kerneljudge_problems.catalogue import Catalogue

P = ParamSpec("P")
T = TypeVar("T")

_log = logging.getLogger(__name__)

QUEUE_TOPIC = "queue"
"""The topic that is notified when there are jobs for workers."""
_BOARDS_TOPIC = "boards"
_LONG_WRITE_S = 1
_OUTAGE_S = 3  # The sweeper writes every second, so a longer gap means an outage.


class Service:
    """The database, and everything in this process that must be told when it changes.

    Routes read with `service.database.read(function, ...)` and write with `service.write(function, ...)`.
    A write is committed first. Only then are caches invalidated, long polls answered and workers woken.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        tokens = load_tokens(settings)
        self._problems = ActiveProblems(self.read_catalogue())
        self.wakeups = RedisWakeups(settings.redis_url) if settings.redis_url else None
        self.database = Database(open_database(settings))
        self.notifier = Notifier(self.database.engine)
        self.key_cache = KeyCache(self.database, tokens)
        self.response_cache = ResponseCache(self.database)
        self.board_views = BoardViews()
        self.long_polls = LongPolls()
        self.metrics = Metrics()
        self.rescore_started = asyncio.Event()
        self._positions = QueuePositions()
        self._group_commit = GroupCommit(self.write)
        self._last_write_at = -float("inf")
        with explain_open_errors(settings), self.database.write_transaction() as db:
            self._problems.activate(Transaction(db, self.versions), self.catalogue)

    @property
    def catalogue(self) -> Catalogue:
        """The problems that are currently served."""
        return self._problems.catalogue

    @property
    def versions(self) -> dict[str, str]:
        """The current version of each problem, by name."""
        return self._problems.versions

    def read_catalogue(self) -> Catalogue:
        """Reads the problem files as they are on disk, which may differ from `catalogue`."""
        return Catalogue.of(self.settings)

    async def submit(
        self, request: SubmissionRequest, idempotency_key: str | None, account: Account
    ) -> Submission:
        """Stores a submission, and queues or answers it.

        For a repeated idempotency key, returns the earlier one.
        """
        self.catalogue.check_request(request)
        self.check_disk_space()
        new = store.NewSubmission(request, idempotency_key, account)
        return await self._group_commit.run(self._store_submissions, new)

    def _store_submissions(
        self, tx: Transaction, new: list[store.NewSubmission]
    ) -> Sequence[Submission | Exception]:
        return singles.add(tx, new, self._positions)

    async def get_submission(self, submission_id: str, wait_s: float = 0) -> Submission:
        """Returns the submission, after waiting up to `wait_s` for it to be done or cancelled."""
        return await self.long_polls.until(
            submission_id,
            lambda: self.database.read(store.get, submission_id, self._positions),
            lambda submission: submission.status.is_final,
            wait_s,
        )

    def check_disk_space(self) -> None:
        """Raises `DiskFull` if little space is left. That is reserved for the verdicts of accepted work."""
        file = sqlite_file(self.database.engine)
        if file and shutil.disk_usage(file.parent).free < self.settings.min_free_mb << 20:
            raise DiskFull

    async def write(
        self, change: Callable[Concatenate[Transaction, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Returns `change(tx, ...)`, once it is committed and its side effects are carried out."""
        outcome, tx = await self.database.run_on_writer(lambda: self._commit(change, *args, **kwargs))
        self.on_change(tx.topics)
        self.metrics.count(tx)
        for level, message, fields in tx.log_lines:
            _log.log(level, "%s", message, extra=log_fields(**fields))
        if tx.queued_jobs:
            await self.wake_workers(tx.queued_jobs, are_new=True)
        return outcome

    async def write_as(
        self,
        actor: str | None,
        change: Callable[Concatenate[Transaction, P], T],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T:
        """Like `write`, on behalf of the maintainer `actor`, whom the action log then names."""

        def run(tx: Transaction) -> T:
            tx.actor = actor
            return change(tx, *args, **kwargs)

        return await self.write(run)

    async def write_with_catalogue(
        self, catalogue: Catalogue, change: Callable[[Transaction], T], actor: str | None = None
    ) -> T:
        """Like `write_as`, and makes `catalogue` the current one.

        Both happen in one transaction, so that no result for an edited problem arrives in between.
        """

        def run(tx: Transaction) -> T:
            tx.versions = catalogue.versions()
            outcome = change(tx)
            self._problems.activate(tx, catalogue)
            return outcome

        return await self.write_as(actor, run)

    async def wake_workers(self, jobs: list[QueuedJob], *, are_new: bool) -> None:
        """Wakes the idle workers that wait in a long poll, and those that wait on Redis."""
        self.long_polls.notify(QUEUE_TOPIC)
        if self.wakeups:
            await run_in_threadpool(self.wakeups.send, jobs, are_new=are_new)

    def on_change(self, topics: Collection[str]) -> None:
        """Invalidates caches and wakes long polls after a commit, by this process or by another."""
        if is_all := ALL_TOPICS in topics:
            self.long_polls.notify_all()
        if is_all or _BOARDS_TOPIC in topics:
            self.response_cache.invalidate()
        if is_all or KEYS_TOPIC in topics:
            self.key_cache.invalidate()
        for topic in topics:
            self.long_polls.notify(topic)

    def _commit(
        self, change: Callable[Concatenate[Transaction, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> tuple[T, Transaction]:
        """Runs the change in a transaction, on the writer thread.

        Workers cannot renew their leases during an outage or a long write, so all are extended after either.
        """
        # The stack is entered first so that what is added to it lasts until after the commit.
        with contextlib.ExitStack() as until_committed, self.database.write_transaction() as db:
            until_committed.enter_context(self.metrics.timing_write())
            self._problems.sync(db)
            if (started := time.monotonic()) - self._last_write_at > _OUTAGE_S:
                leases.renew_all(db, self.settings.lease_s)
            tx = Transaction(db, self.versions)
            outcome = change(tx, *args, **kwargs)
            if time.monotonic() - started > _LONG_WRITE_S:
                leases.renew_all(db, self.settings.lease_s)
            topics = list(tx.topics)
            if tx.changes_boards:
                until_committed.enter_context(self.response_cache.suspended())
                topics.append(_BOARDS_TOPIC)
            if tx.queued_jobs:
                topics.append(QUEUE_TOPIC)
            self.notifier.send(db, topics)
        self._last_write_at = time.monotonic()
        return outcome, tx
