"""Leases: lending a job to one worker for a limited time, which its heartbeats extend.

A lease's holder identifies the worker: its key's id, a colon, and the name that the worker gives.
"""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta

from sqlalchemy import Connection, bindparam, func, select, update

from kerneljudge.models.evaluations import Purpose
from kerneljudge.models.submissions import Status, SubmissionRequest
from kerneljudge.models.worker_protocol import Job
from kerneljudge_api.db.schema import evaluations, problems, requests, submissions, workers
from kerneljudge_api.db.transactions import AnyRow, Transaction, in_chunks, is_id, now
from kerneljudge_api.queue import waiting
from kerneljudge_api.queue.jobs import RUNNING
from kerneljudge_api.queue.lanes import account_of, team_of_submission
from kerneljudge_api.queue.scheduler import FairScheduler, FreeSlot

E, S = evaluations.c, submissions.c

HeldJobs = tuple[str, Mapping[str, int]]
"""A holder, and the attempt number of each job that it says it holds, by job id."""

_NUMBERS = bindparam("numbers", type_=E.number.type, expanding=True)
_FINGERPRINT = select(workers.c.fingerprint).where(workers.c.holder == bindparam("worker"))
_START_LEASE = update(evaluations).where(E.number == bindparam("leased"))
_START_LEASE = _START_LEASE.values(
    status=Status.RUNNING, attempts=E.attempts + 1, fingerprint=_FINGERPRINT.scalar_subquery()
)
_SELECT_LEASED = (
    select(evaluations, requests.c.request, S.id.label("submission_id"))
    # A retired problem has no current version, so a re-score then repeats the submission's own.
    .add_columns(func.coalesce(E.wanted_version, problems.c.version, S.problem_version).label("version"))
    .join_from(evaluations, requests, requests.c.submission == E.submission)
    .join(submissions, S.number == E.submission)
    .outerjoin(problems, problems.c.name == E.problem)
    .where(E.number.in_(_NUMBERS))
)
_MARK_SUBMISSIONS_RUNNING = update(submissions).where(S.number.in_(_NUMBERS)).values(status=Status.RUNNING)
_SELECT_HOLDERS = select(E.id, E.number, E.holder, E.attempts, E.status).where(
    E.id.in_(bindparam("ids", expanding=True))
)
_EXTEND = update(evaluations).where(E.number.in_(_NUMBERS))
_EXPIRED = (
    select(E.id, E.attempts, E.holder, E.lease_until, workers.c.seen_at)
    .outerjoin_from(evaluations, workers, workers.c.holder == E.holder)
    .where(RUNNING, E.lease_until < bindparam("now"))
)


def lease_next_jobs(
    tx: Transaction, slots: Sequence[FreeSlot], lease_s: float, known_hardware: Collection[str]
) -> list[Job | None]:
    """Leases the next suitable job to each slot. Returns each slot's job, or None if there is none."""
    scheduler = FairScheduler(tx.db, len(slots), known_hardware)
    chosen = []
    for slot in slots:
        chosen.append(row := scheduler.choose(slot))
        if row and _set_aside_equal(tx.db, row, slot, known_hardware):
            scheduler.forget_fronts()
    scheduler.save()
    leased = _lease(tx, {row.number: slot for row, slot in zip(chosen, slots, strict=True) if row}, lease_s)
    return [leased[row.number] if row else None for row in chosen]


def renew(db: Connection, claims: Sequence[HeldJobs], lease_s: float) -> list[list[str]]:
    """Extends the leases that each holder still has.

    Returns, for each, the ids of the jobs that it has lost.
    """
    ids = [job for _, attempts in claims for job in attempts if is_id(job)]
    held: dict[tuple[str, str, int], int] = {}
    for chunk in in_chunks(ids):
        rows = db.execute(_SELECT_HOLDERS, {"ids": chunk})
        held |= {
            (row.holder, row.id, row.attempts): row.number for row in rows if row.status == Status.RUNNING
        }
    found = [{job: held.get((holder, job, attempts[job])) for job in attempts} for holder, attempts in claims]
    kept = [number for numbers in found for number in numbers.values() if number]
    for extended in in_chunks(kept):
        db.execute(_EXTEND, {"numbers": extended, "lease_until": _lease_end(lease_s)})
    return [[job for job, number in numbers.items() if not number] for numbers in found]


def renew_all(db: Connection, lease_s: float) -> None:
    """Extends every lease. This is for after a period in which no worker could renew."""
    db.execute(update(evaluations).where(RUNNING).values(lease_until=_lease_end(lease_s)))


def expired(db: Connection) -> Sequence[AnyRow]:
    """Returns the running jobs whose lease has ended, each with its holder's last heartbeat, if any."""
    return db.execute(_EXPIRED, {"now": now()}).all()


def _set_aside_equal(db: Connection, job: AnyRow, slot: FreeSlot, known_hardware: Collection[str]) -> bool:
    """Makes the jobs wait that will be able to repeat this one's result. Returns whether there are any."""
    if not (job.digest and slot.hardware and db.scalar(_FINGERPRINT, {"worker": slot.holder})):
        return False
    return waiting.set_aside_equal(db, job.number, job.digest, slot.hardware, known_hardware)


def _lease(tx: Transaction, slots: Mapping[int, FreeSlot], lease_s: float) -> dict[int, Job]:
    """Marks the evaluations as running on those slots, and returns their jobs. Both are by number."""
    if not slots:
        return {}
    times = {"lease_until": _lease_end(lease_s), "started_at": now()}
    changes = [
        {"leased": number, "worker": slot.holder, "holder": slot.holder, "running_on": slot.hardware, **times}
        for number, slot in slots.items()
    ]
    tx.db.execute(_START_LEASE, changes)
    rows = tx.db.execute(_SELECT_LEASED, {"numbers": list(slots)}).all()
    if started_submissions := [row.submission for row in rows if row.purpose == Purpose.FIRST]:
        tx.db.execute(_MARK_SUBMISSIONS_RUNNING, {"numbers": started_submissions})
    for row in rows:
        tx.log("Leased to a worker.", row.submission_id, row.id, attempt=row.attempts, worker=row.holder)
    return {row.number: _as_job(tx, row, lease_s) for row in rows}


def _as_job(tx: Transaction, row: AnyRow, lease_s: float) -> Job:
    """Builds the job for a leased row. It lacks the problem's source, which can be large."""
    request = SubmissionRequest.model_validate_json(row.request)
    team = account_of(row.line).team
    if row.purpose != Purpose.FIRST:
        # Re-scores and replays use no team's share, but they use the build cache of the submitter's team.
        team = team_of_submission(tx.db, row.submission_id)
        request = request.model_copy(update={"hardware": row.wanted_hardware})
    return Job(
        id=row.id,
        attempt=row.attempts,
        request=request,
        problem_version=row.version if row.problem else None,
        problem_source=None,
        seed=row.seed,
        lease_s=lease_s,
        queued_s=max((now() - row.created_at).total_seconds(), 0),
        submission_id=row.submission_id,
        priority=row.priority,
        team=team,
    )


def _lease_end(lease_s: float) -> datetime:
    return now() + timedelta(seconds=lease_s)
