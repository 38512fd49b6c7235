"""The application service: the one way in which the API writes to the database."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Sequence
from typing import Concatenate, ParamSpec, TypeVar

from sqlalchemy import select
from sqlalchemy.exc import DBAPIError

from kerneljudge._shared.logs import log_fields
from kerneljudge.models.submissions import Submission, SubmissionRequest
from kerneljudge.models.worker_protocol import Heartbeat
from kerneljudge.settings import Settings
from kerneljudge_api.auth.authenticate import load_tokens
from kerneljudge_api.auth.caller import Caller
from kerneljudge_api.auth.key_set import KEYS_TOPIC, KeyCache
from kerneljudge_api.auth.read_quotas import ReadQuotas
from kerneljudge_api.boards import standings
from kerneljudge_api.boards.response_cache import ResponseCache
from kerneljudge_api.boards.views import BoardViews
from kerneljudge_api.db import failures
from kerneljudge_api.db.disk_space import DiskSpace
from kerneljudge_api.db.engine import (
    check_schema_is_ours,
    explain_open_errors,
    read_transaction,
    shrink_log,
    sqlite_file,
)
from kerneljudge_api.db.grouped_calls import GroupedCalls
from kerneljudge_api.db.notify import ALL_TOPICS, Notification, Notifier
from kerneljudge_api.db.schema import hardware
from kerneljudge_api.db.transactions import Database, Transaction, now, on_behalf_of
from kerneljudge_api.exceptions import Unavailable
from kerneljudge_api.problems import files, lookup
from kerneljudge_api.problems.admission import Arrival
from kerneljudge_api.queue.fleet import Fleet, WorkerRegistry
from kerneljudge_api.queue.lanes import QUEUE_TOPIC
from kerneljudge_api.queue.leases import LeaseTimer
from kerneljudge_api.queue.position import QueuePositions
from kerneljudge_api.queue.scheduler import Turns
from kerneljudge_api.service.long_poll import LongPolls
from kerneljudge_api.service.metrics import Metrics
from kerneljudge_api.submissions import singles, store
from kerneljudge_problems.catalogue import UnknownProblem, problem_folders

P = ParamSpec("P")
T = TypeVar("T")

_log = logging.getLogger(__name__)

_BOARDS_TOPIC = "boards"
_CONFLICT_RETRIES = 5
_FAILURE_REMEMBERED_S = 10


class Service:
    """The database, and everything in this process that must be told when it changes.

    Routes read with `service.database.read(function, ...)` and write with `service.write(function, ...)`.
    A write is committed first. Only then are caches invalidated, long polls answered and the queues refilled.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        tokens = load_tokens(settings)
        problem_folders(settings.problems_dir, None)  # Raises for a mistyped folder, before any migration.
        self.database = Database(settings)
        self.disk = DiskSpace(sqlite_file(self.database.engine), settings.min_free_mb)
        self.notifier = Notifier(self.database.engine)
        self.key_cache = KeyCache(self.database, tokens)
        self.read_quotas = ReadQuotas()
        self.response_cache = ResponseCache(self.database)
        self.board_views = BoardViews()
        self.long_polls = LongPolls()
        self.metrics = Metrics()
        self.leases = LeaseTimer(settings.lease_s)
        self.turns = Turns()
        self.rescore_started = asyncio.Event()
        self.queue_changed = asyncio.Event()
        self._positions = QueuePositions()
        self._submissions = GroupedCalls[Transaction](self.write_rows)
        self._write_failed_at = -float("inf")
        try:
            self._load()
        except BaseException:
            self.database.close()
            raise

    def _load(self) -> None:
        with explain_open_errors(self.settings):
            with read_transaction(self.database.engine) as db:
                readings = files.read_folders(db, self.settings)
                self.workers = WorkerRegistry(db.scalars(select(hardware.c.name)))
                self.disk.refresh(db)
            self._commit(standings.build_missing, self.fleet, is_exclusive=True)
            self._commit(lambda tx: files.apply_at_start(tx, readings), self.fleet, is_exclusive=True)

    @property
    def fleet(self) -> Fleet:
        return self.workers.fleet()

    async def submit(
        self, request: SubmissionRequest, idempotency_key: str | None, caller: Caller
    ) -> Submission:
        """Stores a submission, and queues or answers it.

        For a repeated idempotency key, returns the earlier one.
        """
        sent = singles.Sent(request, idempotency_key, caller.account, Arrival(now(), caller.is_maintainer))
        self.check_can_store()
        try:
            return await self._submissions.add(self._store_submissions, sent)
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

    def check_can_store(self, size_bytes: int = 0, jobs: int = 0) -> None:
        """Raises if new work of that size must be refused: the database is damaged, or lacks room."""
        if self.database.is_damaged:
            raise Unavailable(failures.DAMAGED)
        self.disk.check(size_bytes, jobs)

    @property
    def is_failing_to_write(self) -> bool:
        """Whether the latest write failed a moment ago, because of the database's state."""
        return time.monotonic() - self._write_failed_at < _FAILURE_REMEMBERED_S

    async def write(
        self, change: Callable[Concatenate[Transaction, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Returns `change(tx, ...)`, once it is committed and its side effects are carried out.

        It runs alone, and all other writes wait for it. So it suits only what is rare and short.
        """
        return await self._write(lambda tx: change(tx, *args, **kwargs), is_exclusive=True)

    async def write_rows(
        self, change: Callable[Concatenate[Transaction, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Like `write`, but on PostgreSQL it runs beside others, and again if one of them made it fail.

        It must lock the rows that it relies on, in this order: evaluations, keys, problems, batches.
        """
        return await self._write(lambda tx: change(tx, *args, **kwargs), is_exclusive=False)

    async def write_as(
        self,
        actor: str | None,
        change: Callable[Concatenate[Transaction, P], T],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T:
        """Like `write`, on behalf of the maintainer `actor`, whom the action log then names."""
        return await self.write(on_behalf_of(actor, change), *args, **kwargs)

    def on_notification(self, notification: Notification) -> None:
        """Brings this process up to date after a commit or a heartbeat, whichever process it came to."""
        topics = notification.topics
        self.turns.record(notification.served_teams)
        if is_all := ALL_TOPICS in topics:
            self.long_polls.notify_all()
            self.leases.renew_all()
        if is_all or _BOARDS_TOPIC in topics:
            self.response_cache.invalidate()
        if is_all or KEYS_TOPIC in topics:
            self.key_cache.invalidate()
        if is_all or QUEUE_TOPIC in topics:
            self.queue_changed.set()
        for topic in topics:
            self.long_polls.notify(topic)
        for holder, heartbeat in notification.heartbeats.items():
            self.on_heartbeat(holder, heartbeat)

    def on_heartbeat(self, holder: str, heartbeat: Heartbeat) -> None:
        self.leases.renew(holder, heartbeat.jobs)
        if self.workers.record(holder, heartbeat):
            self.queue_changed.set()

    async def _write(self, change: Callable[[Transaction], T], *, is_exclusive: bool) -> T:
        fleet = self.fleet
        try:
            outcome, tx, notification = await self.database.run_on_writer(
                lambda: self._commit(change, fleet, is_exclusive=is_exclusive)
            )
        except DBAPIError as error:
            if failures.describe_failure(error):
                self._write_failed_at = time.monotonic()
            raise
        self._write_failed_at = -float("inf")
        self.on_notification(notification)
        self.disk.add_jobs(len(tx.queued_jobs))
        self.metrics.count(tx)
        for level, message, fields in tx.log_lines:
            _log.log(level, "%s", message, extra=log_fields(**fields))
        return outcome

    def _commit(
        self, change: Callable[[Transaction], T], fleet: Fleet, *, is_exclusive: bool
    ) -> tuple[T, Transaction, Notification]:
        """Runs the change in a transaction, on a writer thread."""
        retries = _CONFLICT_RETRIES
        while True:
            try:
                # The stack is entered first so that what is added to it lasts until after the commit.
                with (
                    contextlib.ExitStack() as until_committed,
                    self.database.write_transaction(is_exclusive=is_exclusive) as db,
                ):
                    until_committed.enter_context(self.metrics.timing_write())
                    check_schema_is_ours(db)
                    outcome = change(tx := Transaction(db, fleet.fingerprints, fleet.known))
                    if tx.changes_boards:
                        until_committed.enter_context(self.response_cache.suspended())
                        tx.topics.add(_BOARDS_TOPIC)
                    notification = Notification(topics=list(tx.topics), served_teams=tx.served_teams)
                    if tx.topics or tx.served_teams:
                        self.notifier.send(db, notification)
                return outcome, tx, notification
            except DBAPIError as error:
                if failures.is_disk_full(error):
                    shrink_log(self.database.engine)
                if not (retries and failures.is_write_conflict(error)):
                    raise
                retries -= 1
