"""Pruning a few submissions at a time, so that the service goes on answering."""

import logging
import time
from collections.abc import Sequence
from datetime import timedelta

from cachetools import LRUCache
from sqlalchemy import Connection, delete, exists, select

from kerneljudge.models.pruning import PruneReport, PruneRequest
from kerneljudge.models.selection import Selection
from kerneljudge.models.submissions import Status
from kerneljudge_api.boards import standings
from kerneljudge_api.db.schema import batches, evaluations, submissions
from kerneljudge_api.db.transactions import AnyRow, Transaction, now
from kerneljudge_api.pruning import needs
from kerneljudge_api.pruning.needs import Successors
from kerneljudge_api.queue.lanes import is_of_team
from kerneljudge_api.service.core import Service
from kerneljudge_api.submissions import deletion
from kerneljudge_api.submissions.search import Search

_log = logging.getLogger(__name__)

E, S = evaluations.c, submissions.c

_SUBMISSIONS_PER_STEP = 200
_SECONDS_PER_CALL = 2
_MAX_CACHED_IDS = 1_000_000


class Pruner:
    """Prunes for one API process. A prune's only state is its cursor, so it can be stopped at any point."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._successors = LRUCache[str, Successors](
            _MAX_CACHED_IDS, lambda found: min(len(found.ids) + 1, _MAX_CACHED_IDS)
        )

    async def prune(self, request: PruneRequest, actor: str | None) -> PruneReport:
        """Prunes from the request's cursor on, for a few seconds."""
        if request.cursor is None and not request.dry_run:
            await self._service.write_as(actor, _log_prune, request)
        cursor, deleted, kept, deadline = request.cursor or 0, 0, 0, time.monotonic() + _SECONDS_PER_CALL
        while matches := await self._service.database.read(_next_matches, request, cursor):
            if (step := await self._prune_some(matches, dry_run=request.dry_run)) is not None:
                count, cursor = step
                deleted, kept = deleted + count, kept + sum(row.number <= cursor for row in matches) - count
            if time.monotonic() > deadline:
                return PruneReport(deleted=deleted, kept=kept, next=cursor)
        return PruneReport(deleted=deleted, kept=kept, next=None)

    async def prune_by_schedule(self) -> None:
        """Prunes all that is older than the settings allow, if they set a limit."""
        if (days := self._service.settings.prune_after_days) is None:
            return
        report, deleted = PruneReport(deleted=0, kept=0, next=0), 0
        while report.next is not None:
            report = await self.prune(PruneRequest(older_than_days=days, cursor=report.next), None)
            deleted += report.deleted
        if deleted:
            _log.info("Pruned %s submissions that were older than %g days.", f"{deleted:,}", days)

    async def _prune_some(self, matches: Sequence[AnyRow], *, dry_run: bool) -> tuple[int, int] | None:
        """Returns how many it deleted and the last that it looked at, or None if it must be called again."""
        latest = {row.problem: row for row in sorted(matches, key=lambda row: row.finished_at) if row.problem}
        by_problem = {problem: await self._successors_for(row) for problem, row in latest.items()}
        unneeded = [row for row in matches if not row.problem or row.id not in by_problem[row.problem].ids]
        rebuilds = {found.rebuilds for found in by_problem.values()}
        numbers, last = [row.number for row in unneeded], matches[-1].number

        def plan(db: Connection) -> list[int] | None:
            return needs.deletable(db, numbers) if rebuilds <= {standings.count_rebuilds(db)} else None

        def carry_out(tx: Transaction) -> tuple[int, int] | None:
            if not (planned := plan(tx.db)):
                return None if planned is None else (0, last)
            some = planned[: deletion.count_within_limit(tx.db, planned)]
            deletion.delete_submissions(tx, some)
            is_empty = ~exists().where(S.batch == batches.c.number)
            tx.db.execute(
                delete(batches).where(
                    batches.c.number.in_({row.batch for row in unneeded} - {None}), is_empty
                )
            )
            return len(some), last if some == planned else some[-1]

        if dry_run:
            planned = await self._service.database.read(plan)
            outcome = None if planned is None else (len(planned), last)
        else:
            outcome = await self._service.write(carry_out)
        if outcome is None:
            self._successors.clear()
        return outcome

    async def _successors_for(self, row: AnyRow) -> Successors:
        """Returns its problem's successors, as found after the submission had finished."""
        found = self._successors.get(row.problem)
        if found is None or not row.finished_at < found.found_at <= now():
            found = self._successors[row.problem] = await self._service.database.read(
                needs.successors_of, row.problem
            )
        return found


def _next_matches(db: Connection, request: PruneRequest, cursor: int) -> Sequence[AnyRow]:
    """Returns the next finished submissions that match the filters."""
    until = None if request.older_than_days is None else now() - timedelta(days=request.older_than_days)
    search = Search(Selection(tag=request.tag, until=until))
    query = select(S.number, S.id, S.problem, S.batch, S.finished_at).where(
        S.status.in_([Status.DONE, Status.CANCELLED])
    )
    if request.team is not None:
        query = query.where(exists().where(E.id == S.id, is_of_team(request.team)))
    query = search.narrow(db, query).where(search.order > cursor).order_by(search.order)
    return db.execute(query.limit(_SUBMISSIONS_PER_STEP)).all()


def _log_prune(tx: Transaction, request: PruneRequest) -> None:
    tx.log_action("prune", "submissions", request.model_dump_json(exclude_defaults=True))
