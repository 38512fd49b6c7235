"""What follows an attempt at a job: its result is stored, or the job is retried, or the API gives up.

This is the durable retry loop. Its counts are stored with the evaluation, so they survive any restart.
"""

from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta
from typing import Literal, NamedTuple

from kerneljudge._shared.hardware import ANY_GPU
from kerneljudge.models.results import Result, Verdict
from kerneljudge.models.submissions import Status
from kerneljudge.models.worker_protocol import (
    MAX_ATTEMPTS,
    AttemptFailure,
    WorkerResult,
    attempts_exhausted_result,
)
from kerneljudge_api.db.transactions import AnyRow, Transaction
from kerneljudge_api.queue import jobs, leases, quotas
from kerneljudge_api.queue.lanes import Lane, account_of, parse_lane
from kerneljudge_api.submissions import repeats
from kerneljudge_api.workers import completion
from kerneljudge_api.workers.registry import Fleet, has_worker_for

_RetryCause = Literal["failed", "lost", "handed_back"]
"""Why an attempt gave no verdict.

`failed`: the worker reported a failure. `lost`: the worker stopped responding. `handed_back`: the job had no
part in it, as when its worker was shutting down.
"""
_MAX_LEASES = 20  # Bounds the retries even of a job that is never at fault.


class AttemptReport(NamedTuple):
    """A worker's report of how its attempt at a job ended."""

    job_id: str
    holder: str
    attempt: int
    outcome: WorkerResult | AttemptFailure


def record_outcomes(
    tx: Transaction, reports: Sequence[AttemptReport], fleet: Fleet, patience_s: float
) -> list[bool]:
    """Acts on the reports. Returns, for each, whether it came from the job's holder; others are ignored.

    A job that needs what its worker lacks is queued again, if another worker has that.
    """
    has_gpus = any(name != "cpu" for name in fleet.present)
    unfinished = completion.read_unfinished(tx, [report.job_id for report in reports])
    accepted, judged = [], []
    for report in reports:
        is_from_holder = _is_from_holder(report, unfinished.get(report.job_id))
        accepted.append(is_from_holder)
        if not is_from_holder:
            continue
        row, outcome = unfinished.pop(report.job_id), report.outcome  # Popped, so that a repeat is ignored.
        if isinstance(outcome, AttemptFailure):
            _retry_or_give_up(tx, row, "handed_back" if outcome.handed_back else "failed", outcome.reason)
        elif (lane := _with_backends(row, outcome)) and has_worker_for(tx.db, lane, fleet.known, patience_s):
            tx.log(f"It needs a worker with {', '.join(lane.backends)}.", row.submission_id, row.id)
            _requeue(tx, row, line=lane.text)
        elif has_gpus and _needs_a_gpu(row, outcome):
            tx.log("It needs a GPU.", row.submission_id, row.id)
            _requeue(tx, row, line=parse_lane(row.line)._replace(hardware=ANY_GPU).text)
        else:
            judged.append((row, outcome))
    _charge_gpu_time(tx, judged)
    completion.store_worker_results(tx, judged)
    return accepted


def retry_expired_leases(tx: Transaction, lease_s: float) -> None:
    """Takes back the jobs whose leases have ended.

    If the worker kept sending heartbeats without renewing the lease, then it never received the job.
    """
    for lease in leases.expired(tx.db):
        is_worker_alive = lease.seen_at and lease.seen_at > lease.lease_until - timedelta(seconds=lease_s / 2)
        for row in completion.read_unfinished(tx, [lease.id]).values():
            if is_worker_alive:
                _retry_or_give_up(tx, row, "handed_back", "it did not reach its worker")
            else:
                _retry_or_give_up(tx, row, "lost", "its worker stopped responding")


def _retry_or_give_up(tx: Transaction, row: AnyRow, cause: _RetryCause, reason: str) -> None:
    """Queues the job again or, if it has used up its attempts, finishes it with a `system_error`."""
    tx.log(f"Its attempt {row.attempts} failed.", row.submission_id, row.id, worker=row.holder, reason=reason)
    tx.retries.append(cause)
    failures = row.failures + 1 if cause == "failed" else row.failures
    losses = row.losses + 1 if cause == "lost" else row.losses
    # The first lost worker is not held against the job: any concurrent evaluation may have killed it.
    attempts_used = failures + max(losses - 1, 0)
    if attempts_used < MAX_ATTEMPTS and row.attempts < _MAX_LEASES:
        _requeue(tx, row, failures=failures, losses=losses)
    else:
        completion.store_results(tx, [(row, attempts_exhausted_result(reason, row.attempts))])


def _requeue(tx: Transaction, row: AnyRow, **columns: object) -> None:
    """Puts the job back in the queue, along with those that were waiting for its result."""
    jobs.requeue(tx, row.id, **columns)
    repeats.settle(tx, [row.digest])


def _is_from_holder(report: AttemptReport, row: AnyRow | None) -> bool:
    """Whether the report is of the job's running attempt, and from the worker that has its lease."""
    if row is None or row.status != Status.RUNNING:
        return False
    return (row.holder, row.attempts) == (report.holder, report.attempt)


def _with_backends(row: AnyRow, result: WorkerResult) -> Lane | None:
    """Returns the job's lane with the back ends that its worker lacked, or None if that adds none."""
    lane = parse_lane(row.line)
    wanted = tuple(sorted({*lane.backends, *result.missing_backends}))
    return None if wanted == lane.backends else lane._replace(backends=wanted)


def _needs_a_gpu(row: AnyRow, result: Result) -> bool:
    """Whether a CPU worker could not run a job that named no hardware, or could only at smaller sizes."""
    is_unsuited = result.verdict is Verdict.UNSUPPORTED or bool(result.small_sizes)
    return is_unsuited and row.running_on == "cpu" and parse_lane(row.line).hardware is None


def _charge_gpu_time(tx: Transaction, judged: Sequence[tuple[AnyRow, Result]]) -> None:
    seconds_by_key: dict[int | None, float] = defaultdict(float)
    for row, result in judged:
        seconds_by_key[account_of(row.line).key] += result.device_s
    for key, seconds in seconds_by_key.items():
        quotas.charge(tx.db, key, seconds)
