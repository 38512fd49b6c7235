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
from kerneljudge_api.auth.caller import Caller
from kerneljudge_api.auth.key_set import KEYS_TOPIC, KeyCache
from kerneljudge_api.boards import standings
from kerneljudge_api.boards.response_cache import ResponseCache
from kerneljudge_api.boards.views import BoardViews
from kerneljudge_api.db.engine import (
    check_schema_is_ours,
    explain_open_errors,
    open_database,
    read_transaction,
    sqlite_file,
)
from kerneljudge_api.db.group_commit import GroupCommit
from kerneljudge_api.db.notify import ALL_TOPICS, Notifier
from kerneljudge_api.db.transactions import Database, QueuedJob, Transaction, now
from kerneljudge_api.exceptions import DiskFull
from kerneljudge_api.problems import files, lookup
from kerneljudge_api.problems.admission import Arrival
from kerneljudge_api.queue import leases
from kerneljudge_api.queue.position import QueuePositions
from kerneljudge_api.queue.wakeup import RedisWakeups
from kerneljudge_api.service.long_poll import LongPolls
from kerneljudge_api.service.metrics import Metrics
from kerneljudge_api.submissions import singles, store
from kerneljudge_problems.catalogue import UnknownProblem, problem_folders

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
        problem_folders(settings.problems_dir, None)  # Raises for a mistyped folder, before any migration.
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
        with explain_open_errors(settings):
            with read_transaction(self.database.engine) as db:
                readings = files.read_folders(db, settings)
            self._commit(standings.build_missing)
            self._commit(files.apply_at_start, readings)

    async def submit(
        self, request: SubmissionRequest, idempotency_key: str | None, caller: Caller
    ) -> Submission:
        """Stores a submission, and queues or answers it.

        For a repeated idempotency key, returns the earlier one.
        """
        sent = singles.Sent(request, idempotency_key, caller.account, Arrival(now(), caller.is_maintainer))
        self.check_disk_space()
        try:
            return await self._group_commit.run(self._store_submissions, sent)
        except UnknownProblem:  # A suggestion takes too long to find during the write.
            await self.database.read(lookup.get, str(request.problem), is_maintainer=caller.is_maintainer)
            raise

    def _store_submissions(
        self, tx: Transaction, sent: list[singles.Sent]
    ) -> Sequence[Submission | Exception]:
        return singles.add(tx, sent, self._positions)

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
            check_schema_is_ours(db)
            if (started := time.monotonic()) - self._last_write_at > _OUTAGE_S:
                leases.renew_all(db, self.settings.lease_s)
            tx = Transaction(db)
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
