"""Leases: a running job stays with its worker for as long as that worker's heartbeats list it.

The database records who started each attempt. When its lease was last renewed is kept in memory, by the
monotonic clock, so a heartbeat writes nothing and a step of the wall clock changes nothing.
"""

import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, select

from kerneljudge.models.submissions import Status
from kerneljudge_api.db.membership import is_among
from kerneljudge_api.db.schema import evaluations
from kerneljudge_api.db.transactions import in_chunks
from kerneljudge_api.queue.jobs import RUNNING

E = evaluations.c

_MAX_GAP_S = 3  # Leases are checked every second, so a longer gap means an outage.
_RUNNING = select(E.holder, E.id, E.attempts).where(RUNNING)
_BY_IDS = select(E.holder, E.id, E.attempts, E.status).where(is_among(E.id, "ids"))


class Lease(NamedTuple):
    """One attempt at a job, and the worker that started it."""

    holder: str
    job_id: str
    attempt: int


def running(db: Connection) -> list[Lease]:
    return list(map(Lease._make, db.execute(_RUNNING)))


def lost_jobs(db: Connection, workers: Sequence[tuple[str, Mapping[str, int]]]) -> list[list[str]]:
    """Returns, for each holder and its jobs' attempts, the ids of those that it no longer holds."""
    ids = [job_id for _, attempts in workers for job_id in attempts]
    rows = [row for chunk in in_chunks(ids) for row in db.execute(_BY_IDS, {"ids": chunk}).all()]
    held = {Lease(*row[:3]) for row in rows if row.status == Status.RUNNING}
    return [
        [job[0] for job in attempts.items() if Lease(holder, *job) not in held]
        for holder, attempts in workers
    ]


class LeaseTimer:
    """When each lease was last renewed. Use it on the event loop only."""

    def __init__(self, lease_s: float) -> None:
        self._lease_s = lease_s
        self._renewed_at: dict[Lease, float] = {}
        self._checked_at = -float("inf")

    def renew(self, holder: str, attempts: Mapping[str, int]) -> None:
        at = time.monotonic()
        self._renewed_at.update((Lease(holder, *job), at) for job in attempts.items())

    def renew_all(self) -> None:
        """Starts every lease afresh. This is for after a time in which heartbeats may have been missed."""
        self._renewed_at.clear()

    def expired(self, leases: list[Lease]) -> list[Lease]:
        """Returns those of all running jobs' leases that have ended. One that is new here starts now."""
        at = time.monotonic()
        if at - self._checked_at > _MAX_GAP_S:
            self.renew_all()
        self._checked_at = at
        self._renewed_at = {lease: self._renewed_at.get(lease, at) for lease in leases}
        return [lease for lease, renewed_at in self._renewed_at.items() if at - renewed_at > self._lease_s]
