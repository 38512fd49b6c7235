"""Answering repeated submissions from the result cache, with no worker.

To settle a job is to answer it if the cache can, to make it wait if the cache soon can, and otherwise to
leave it in its lane or put it back there. Whatever can change that choice calls a function here.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, bindparam, exists, select, update

from kerneljudge.models.evaluations import Purpose
from kerneljudge.models.results import Phases, Result
from kerneljudge.models.submissions import Status
from kerneljudge_api.boards import standings
from kerneljudge_api.db.schema import WAITING, evaluations
from kerneljudge_api.db.text_store import read_texts
from kerneljudge_api.db.transactions import AnyRow, Transaction, in_chunks, now
from kerneljudge_api.queue import waiting
from kerneljudge_api.queue.lanes import QUEUE_TOPIC
from kerneljudge_api.submissions import first_results, result_cache, same_code
from kerneljudge_api.submissions.first_results import LOCK_JOBS_BY_IDS, SELECT_JOBS
from kerneljudge_api.submissions.result_cache import Lookup

E = evaluations.c

_HAS_DIGEST = E.digest.in_(bindparam("digests", expanding=True))
_SELECT_BY_DIGESTS = SELECT_JOBS.where(_HAS_DIGEST, E.status == bindparam("status"))
# A job that another transaction has locked is being started, cancelled or settled there.
_SELECT_BY_DIGESTS = _SELECT_BY_DIGESTS.with_for_update(of=evaluations, key_share=True, skip_locked=True)
_DIGESTS_OF = select(E.digest).where(E.submission.in_(bindparam("of", expanding=True)))
_WAITING_DIGESTS = select(E.digest).where(E.status == WAITING)
_OTHER = evaluations.alias("other").c
_IS_EQUAL_RUNNING = exists().where(_OTHER.digest == E.digest, _OTHER.status == Status.RUNNING)
_MUST_RUN = update(evaluations).where(_HAS_DIGEST, E.status == WAITING)
_MUST_RUN = _MUST_RUN.values(status=Status.QUEUED, digest=None)


def settle_new(tx: Transaction, stored: Sequence[Mapping[str, Any]]) -> set[str]:
    """Settles the submissions that `store.add` has returned. Returns the ids of those that left the queue."""
    left = set[str]()
    for chunk in in_chunks([(row["id"], row["digest"]) for row in stored if row["digest"]]):
        lookup = Lookup(tx, {digest for _, digest in chunk})
        found = lookup.digests_found
        if ids := [job_id for job_id, digest in chunk if digest in found]:
            left |= _settle(tx, lookup, tx.db.execute(LOCK_JOBS_BY_IDS, {"ids": ids}).all())
    for job_id in left:
        del tx.queued_jobs[job_id]
    return left


def settle(tx: Transaction, digests: Collection[str | None]) -> None:
    """Settles every queued or waiting job that has one of the digests."""
    for chunk in in_chunks([digest for digest in set(digests) if digest]):
        lookup = Lookup(tx, chunk)
        jobs = list(tx.db.execute(_SELECT_BY_DIGESTS, {"digests": chunk, "status": WAITING}))
        if found := list(lookup.digests_found.intersection(chunk)):
            jobs += tx.db.execute(_SELECT_BY_DIGESTS, {"digests": found, "status": Status.QUEUED})
        _settle(tx, lookup, jobs)


def settle_waiting(tx: Transaction) -> None:
    """Settles every job that is waiting."""
    settle(tx, tx.db.scalars(_WAITING_DIGESTS).all())


def digests_with_no_running_job(db: Connection) -> set[str]:
    """Returns the digests of waiting jobs that may need settling.

    On PostgreSQL, a job can be set aside just as the one that it waits for ends, and neither sees the other.
    """
    return set(db.scalars(_WAITING_DIGESTS.where(~_IS_EQUAL_RUNNING)))


def after_results(tx: Transaction, judged: Sequence[tuple[AnyRow, Result]]) -> None:
    """Settles the jobs that these results, which have just been stored, bear on."""
    if unrepeatable := [
        row.digest
        for row, result in judged
        if row.digest and row.fingerprint and result.verdict not in result_cache.REPEATABLE_VERDICTS
    ]:
        # They now run side by side. If each waited for the one before, their timeouts would add up.
        tx.db.execute(_MUST_RUN, {"digests": unrepeatable})
        tx.topics.add(QUEUE_TOPIC)
    if cacheable := [row.submission for row, _ in judged if row.fingerprint]:
        settle(tx, tx.db.scalars(_DIGESTS_OF, {"of": cacheable}).all())
    if any(row.purpose == Purpose.CONFIRMATION for row, _ in judged):
        settle_waiting(tx)


def _settle(tx: Transaction, lookup: Lookup, jobs: Sequence[AnyRow]) -> set[str]:
    """Returns the ids of the jobs that were answered or are waiting."""
    hits, to_wait, to_run = [], [], []
    for job in jobs:
        if origin := lookup.origin_for(job):
            hits.append((job, origin))
        elif lookup.expects_result_for(job):
            to_wait.append(job)
        else:
            to_run.append(job)
    to_wait += _answer(tx, lookup, hits)
    waiting.set_status(tx, [job.number for job in to_wait if job.status != WAITING], WAITING)
    waiting.set_status(tx, [job.number for job in to_run if job.status == WAITING], Status.QUEUED)
    return {job.id for job in jobs} - {job.id for job in to_run}


def _answer(tx: Transaction, lookup: Lookup, hits: Sequence[tuple[AnyRow, AnyRow]]) -> list[AnyRow]:
    """Gives each job the result of its origin. Returns those that have to wait instead.

    A repeat that would lead its board is measured again, ahead of the whole queue. So that a batch cannot
    cause one such measurement for each item, the best goes first and its submitter's others wait for it.
    """
    if not hits:
        return []
    origins = {origin.id: origin for _, origin in hits}
    results = {origin_id: Result.model_validate_json(origin.result) for origin_id, origin in origins.items()}
    standings.lock_boards(tx, {job.problem for job, origin in hits if origin.is_rankable})
    code = read_texts(tx.db, {origin.code for job, origin in hits if origin.code and job.problem})
    same_code.record_extracted(tx, [(job, code.get(origin.code)) for job, origin in hits])
    same_code.disqualify_covered(tx, [job.submission for job, _ in hits])
    firsts, to_wait = first_results.FirstResults(tx), []
    for job, origin in sorted(hits, key=lambda hit: (-(results[hit[1].id].speedup or 0), hit[0].number)):
        result = _as_repeat(job, origin, results[origin.id])
        board = first_results.board_of(job, result)
        if (board, job.submitter) in lookup.being_confirmed and firsts.is_personal_best(job, result):
            to_wait.append(job)
            continue
        copied = {"code_is_source": origin.code_is_source, "code": origin.code, "seed": origin.seed}
        # A job that was tried before still has its last worker's fingerprint, but judged nothing.
        if firsts.add(job, result, copied | {"fingerprint": None}) and board:
            lookup.being_confirmed.add((board, job.submitter))
    firsts.flush()
    return to_wait


def _as_repeat(job: AnyRow, origin: AnyRow, result: Result) -> Result:
    """Returns the origin's result as the job's own."""
    phases = Phases(queue_s=round(max((now() - job.created_at).total_seconds(), 0), 4))
    own = {"cached": True, "cached_from": origin.id, "phases": phases, "ranked": origin.is_rankable}
    return first_results.decide_ranked(job, result.model_copy(update=own))
