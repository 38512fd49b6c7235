"""What follows an attempt at a job: its result is stored, or the job is retried, or the API gives up.

This is the durable retry loop. Its counts are stored with the evaluation, so they survive any restart.
"""

from collections.abc import Sequence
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
from kerneljudge_api.db.transactions import AnyRow, Transaction, in_chunks
from kerneljudge_api.queue import jobs, quotas
from kerneljudge_api.queue.fleet import Fleet
from kerneljudge_api.queue.lanes import Lane, parse_lane
from kerneljudge_api.queue.leases import Lease
from kerneljudge_api.submissions import repeats
from kerneljudge_api.workers import completion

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
    unfinished = completion.lock_unfinished(tx, [report.job_id for report in reports])
    accepted, judged = [], []
    for report in reports:
        is_from_holder = report.job_id in unfinished and _is_held_by(
            unfinished[report.job_id], report.holder, report.attempt
        )
        accepted.append(is_from_holder)
        if not is_from_holder:
            continue
        row, outcome = unfinished.pop(report.job_id), report.outcome  # Popped, so that a repeat is ignored.
        if isinstance(outcome, AttemptFailure):
            _retry_or_give_up(tx, row, "handed_back" if outcome.handed_back else "failed", outcome.reason)
        elif (lane := _with_backends(row, outcome)) and fleet.has_worker_for(lane, patience_s):
            tx.log(f"It needs a worker with {', '.join(lane.backends)}.", row.submission_id, row.id)
            _requeue(tx, row, line=lane.text)
        elif has_gpus and _needs_a_gpu(row, outcome):
            tx.log("It needs a GPU.", row.submission_id, row.id)
            _requeue(tx, row, line=parse_lane(row.line)._replace(hardware=ANY_GPU).text)
        else:
            judged.append((row, outcome))
    quotas.charge(tx.db, [(row.line, result.device_s) for row, result in judged])
    completion.store_worker_results(tx, judged)
    return accepted


def may_go_to_another_worker(outcome: WorkerResult | AttemptFailure) -> bool:
    """Whether it depends on the other workers if `record_outcomes` takes this as the verdict."""
    return isinstance(outcome, WorkerResult) and (bool(outcome.missing_backends) or _is_unsuited(outcome))


def take_back(tx: Transaction, expired: Sequence[Lease], fleet: Fleet, lease_s: float) -> None:
    """Takes back the jobs whose leases have ended.

    If the worker kept sending heartbeats without renewing the lease, then it never received the job.
    """
    for chunk in in_chunks(expired):
        rows = completion.lock_unfinished(tx, [lease.job_id for lease in chunk])
        for lease in chunk:
            if (row := rows.get(lease.job_id)) is None or not _is_held_by(row, lease.holder, lease.attempt):
                continue
            if fleet.silence_s(lease.holder) < lease_s / 2:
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


def _is_held_by(row: AnyRow, holder: str, attempt: int) -> bool:
    """Whether that attempt at the job is running, and that worker has its lease."""
    return (row.status, row.holder, row.attempts) == (Status.RUNNING, holder, attempt)


def _with_backends(row: AnyRow, result: WorkerResult) -> Lane | None:
    """Returns the job's lane with the back ends that its worker lacked, or None if that adds none."""
    lane = parse_lane(row.line)
    wanted = tuple(sorted({*lane.backends, *result.missing_backends}))
    return None if wanted == lane.backends else lane._replace(backends=wanted)


def _needs_a_gpu(row: AnyRow, result: Result) -> bool:
    """Whether a CPU worker could not run a job that named no hardware, or could only at smaller sizes."""
    return _is_unsuited(result) and row.running_on == "cpu" and parse_lane(row.line).hardware is None


def _is_unsuited(result: Result) -> bool:
    return result.verdict is Verdict.UNSUPPORTED or bool(result.small_sizes)
