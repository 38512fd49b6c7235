"""The queue's periodic upkeep: expired leases, jobs that no worker can run, and overdue waits."""

import time
from typing import NamedTuple

from sqlalchemy import Connection

from kerneljudge.models.results import Result, Verdict
from kerneljudge.models.submissions import Status
from kerneljudge_api.db.transactions import Transaction
from kerneljudge_api.queue import lanes, leases, quotas, scheduler
from kerneljudge_api.queue.fleet import Fleet
from kerneljudge_api.queue.lanes import QUEUE_TOPIC, Lane
from kerneljudge_api.service.core import Service
from kerneljudge_api.submissions import repeats
from kerneljudge_api.workers import completion, results

_MAX_UNSUPPORTED_PER_SWEEP = 500
_MAX_GAP_S = 3


class _Survey(NamedTuple):
    """What one sweep reads. Most find nothing to write."""

    leases: list[leases.Lease]
    lanes: list[Lane]
    unawaited_digests: set[str]
    has_clock_stepped_back: bool


class Sweeper:
    """Keeps the queue moving when a worker or an API process fails. Call `sweep` every second."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._workers_present_since = self._swept_at = time.monotonic()

    async def sweep(self) -> None:
        service = self._service
        survey = await service.database.read(self._survey)
        if service.notifier.is_up_to_date:  # Otherwise it may be missing heartbeats.
            fleet = service.workers.fleet(max_age_s=0)
            if expired := service.leases.expired(survey.leases):
                await service.write_rows(results.take_back, expired, fleet, service.settings.lease_s)
            if unserved := self._unserved(survey.lanes, fleet):
                await service.write_rows(_finish_as_unsupported, unserved, fleet.present)
        if survey.unawaited_digests:
            await service.write_rows(repeats.settle, survey.unawaited_digests)
        if survey.has_clock_stepped_back:
            await service.write(lambda tx: quotas.follow_clock(tx.db))
        if survey.lanes:  # A key may have earned back some GPU time.
            service.long_polls.notify(QUEUE_TOPIC)

    def _survey(self, db: Connection) -> _Survey:
        self._service.disk.refresh(db)
        return _Survey(
            leases.running(db),
            lanes.non_empty(db),
            repeats.digests_with_no_running_job(db),
            quotas.has_clock_stepped_back(db),
        )

    def _unserved(self, candidates: list[Lane], fleet: Fleet) -> list[Lane]:
        """Returns the lanes that want hardware or back ends that are not worth waiting for.

        What a worker has had gets `hardware_patience_s` to come back. That time counts only while other
        workers are connected.
        """
        if not fleet.present or fleet.at - self._swept_at > _MAX_GAP_S:
            self._workers_present_since = fleet.at
        self._swept_at, patience_s = fleet.at, self._service.settings.hardware_patience_s
        has_waited = fleet.at - self._workers_present_since > patience_s and self._service.workers.is_complete
        expected = fleet.hardware_seen_within(patience_s) if has_waited else fleet.known

        def is_unserved(lane: Lane) -> bool:
            if lane.backends and has_waited and not fleet.has_worker_for(lane, patience_s):
                return True
            return not any(lane.suits(name, fleet.known) for name in expected)

        return list(filter(is_unserved, candidates)) if fleet.present else []


def _finish_as_unsupported(tx: Transaction, unserved: list[Lane], present: list[str]) -> None:
    remaining = _MAX_UNSUPPORTED_PER_SWEEP
    for lane in unserved[:remaining]:
        message = f"No worker has {lane.hardware!r}. The workers have: {', '.join(present)}."
        if lane.backends:
            message = f"No worker that suits the submission has {' and '.join(lane.backends)} any more."
        result = Result.refusal(Verdict.UNSUPPORTED, message)
        rows = completion.lock_unfinished(tx, [job.id for job in scheduler.front(tx.db, lane, remaining)])
        completion.store_results(tx, [(row, result) for row in rows.values() if row.status == Status.QUEUED])
        remaining -= len(rows)
