"""Lending evaluations to workers. A holder is a key's id, a colon, and the name that the worker gives."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta

from sqlalchemy import Connection, bindparam, select, update

from kerneljudge.models.evaluations import Purpose
from kerneljudge.models.results import Result
from kerneljudge.models.submissions import Status, SubmissionRequest
from kerneljudge.models.worker_protocol import Job
from kerneljudge_api.db.schema import evaluations, problem_texts, requests, submissions, workers
from kerneljudge_api.db.transactions import AnyRow, Transaction, is_id, now
from kerneljudge_api.queue.jobs import RUNNING
from kerneljudge_api.queue.lanes import QUEUED, account_of
from kerneljudge_api.queue.scheduler import FairScheduler, FreeSlot

E, S = evaluations.c, submissions.c

Holding = tuple[str, Mapping[str, int]]
"""A holder, and the attempt of each job that it claims to hold."""

_NUMBERS = bindparam("numbers", type_=E.number.type, expanding=True)
_LEND = update(evaluations).where(E.number == bindparam("lent"))
_LEND = _LEND.values(status=Status.RUNNING, attempts=E.attempts + 1)
_LENT = (
    select(evaluations, requests.c.request, S.id.label("submission_id"))
    .join_from(evaluations, requests, requests.c.submission == E.submission)
    .join(submissions, S.number == E.submission)
    .where(E.number.in_(_NUMBERS))
)
_MIRROR = update(submissions).where(S.number.in_(_NUMBERS)).values(status=Status.RUNNING)
_HELD = select(E.id, E.number, E.holder, E.attempts, E.status).where(
    E.id.in_(bindparam("ids", expanding=True))
)
_EXTEND = update(evaluations).where(E.number.in_(_NUMBERS))
_EXPIRED = (
    select(E.id, E.attempts, E.holder, E.lease_until, workers.c.seen_at)
    .outerjoin_from(evaluations, workers, workers.c.holder == E.holder)
    .where(RUNNING, E.lease_until < bindparam("now"))
)
_AT_ONCE = 10_000  # A statement takes only so many values.


def hand_out(
    tx: Transaction, askers: Sequence[FreeSlot], lease_s: float, known_hardware: Collection[str]
) -> list[Job | None]:
    """For each, the next evaluation that suits it."""
    rota = FairScheduler(tx.db, len(askers), known_hardware)
    chosen = [rota.choose(asker) for asker in askers]
    rota.save()
    lent = _lend(tx, {row.number: asker for row, asker in zip(chosen, askers, strict=True) if row}, lease_s)
    return [lent[row.number] if row else None for row in chosen]


def claim(tx: Transaction, evaluation_id: str, asker: FreeSlot, lease_s: float) -> Job | None:
    """That very one, out of its turn. None unless it was queued."""
    wanted = select(E.number).where(E.id == evaluation_id, QUEUED)
    number = tx.db.scalar(wanted) if is_id(evaluation_id) else None
    return None if number is None else _lend(tx, {number: asker}, lease_s)[number]


def renew(db: Connection, holdings: Sequence[Holding], lease_s: float) -> list[list[str]]:
    """For each, the jobs that it does not hold."""
    ids = [job for _, own in holdings for job in own if is_id(job)]
    held: dict[tuple[str, str, int], int] = {}
    for start in range(0, len(ids), _AT_ONCE):
        rows = db.execute(_HELD, {"ids": ids[start : start + _AT_ONCE]})
        held |= {
            (row.holder, row.id, row.attempts): row.number for row in rows if row.status == Status.RUNNING
        }
    found = [{job: held.get((holder, job, own[job])) for job in own} for holder, own in holdings]
    kept = [number for own in found for number in own.values() if number]
    for start in range(0, len(kept), _AT_ONCE):
        db.execute(_EXTEND, {"numbers": kept[start : start + _AT_ONCE], "lease_until": _end_of(lease_s)})
    return [[job for job, number in own.items() if not number] for own in found]


def renew_all(db: Connection, lease_s: float) -> None:
    """After a time in which no worker could renew."""
    db.execute(update(evaluations).where(RUNNING).values(lease_until=_end_of(lease_s)))


def expired(db: Connection) -> Sequence[AnyRow]:
    """Each with the time at which its holder was last heard from, if ever."""
    return db.execute(_EXPIRED, {"now": now()}).all()


def _lend(tx: Transaction, askers: Mapping[int, FreeSlot], lease_s: float) -> dict[int, Job]:
    if not askers:
        return {}
    alike = {"lease_until": _end_of(lease_s), "started_at": now()}
    each = [{"lent": n, "holder": to.holder, "running_on": to.hardware, **alike} for n, to in askers.items()]
    tx.db.execute(_LEND, each)
    rows = tx.db.execute(_LENT, {"numbers": list(askers)}).all()
    if firsts := [row.submission for row in rows if row.purpose == Purpose.FIRST]:
        tx.db.execute(_MIRROR, {"numbers": firsts})
    for row in rows:
        tx.log("Handed out.", row.submission_id, row.id, attempt=row.attempts, worker=row.holder)
    return {row.number: _as_job(tx, row, lease_s) for row in rows}


def _as_job(tx: Transaction, row: AnyRow, lease_s: float) -> Job:
    """The problem's source is there only if it wants a certain version."""
    request, source, first = SubmissionRequest.model_validate_json(row.request), None, None
    line = row.line
    if row.purpose != Purpose.FIRST:
        # Re-scores and replays use no team's share, but what they put into the caches is the submitter's.
        line = tx.db.scalar(select(E.line).where(E.id == row.submission_id))
        request = request.model_copy(update={"fresh": True, "hardware": row.wanted_hardware})
    elif row.attempts > 1:  # The last attempt may have repeated a result that is overturned.
        request = request.model_copy(update={"fresh": True})
    if row.wanted_version and row.problem:
        source = tx.db.scalar(
            select(problem_texts.c.source).where(problem_texts.c.version == row.wanted_version)
        )
    if row.confirms:
        first = tx.db.scalar(select(E.result).where(E.number == row.confirms))
    return Job(
        id=row.id,
        attempt=row.attempts,
        request=request,
        problem_source=source,
        seed=row.seed,
        lease_s=lease_s,
        queued_s=max((now() - row.created_at).total_seconds(), 0),
        confirms=Result.model_validate_json(first) if first else None,
        submission_id=row.submission_id,
        priority=row.priority,
        team=account_of(line).team,
    )


def _end_of(lease_s: float) -> datetime:
    return now() + timedelta(seconds=lease_s)
