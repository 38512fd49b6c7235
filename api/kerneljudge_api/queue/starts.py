"""Starting the jobs that workers have asked for, and reading what a worker needs in order to judge one."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import Connection, func, select, update

from kerneljudge.models.evaluations import Priority, Purpose
from kerneljudge.models.submissions import Status
from kerneljudge_api.db.bulk_update import update_rows
from kerneljudge_api.db.membership import is_among
from kerneljudge_api.db.schema import evaluations, problems, submissions
from kerneljudge_api.db.text_store import read_request_fields
from kerneljudge_api.db.transactions import AnyRow, Transaction, now
from kerneljudge_api.queue import quotas, waiting
from kerneljudge_api.queue.lanes import parse_lane, team_of_submission
from kerneljudge_api.queue.scheduler import FreeSlot, suspect_holders

E, S = evaluations.c, submissions.c

_LOCK_JOBS = (
    select(E.number, E.id, E.status, E.attempts, E.losses, E.line, E.digest, E.submission, E.purpose)
    .add_columns(E.problem, E.seed, E.created_at, E.wanted_hardware, S.id.label("submission_id"))
    # A retired problem has no current version, so a re-score then repeats the submission's own.
    .add_columns(func.coalesce(E.wanted_version, problems.c.version, S.problem_version).label("version"))
    .add_columns(quotas.is_any_out_of_gpu_time().label("may_be_over_quota"))
    .join_from(evaluations, submissions, S.number == E.submission)
    .outerjoin(problems, problems.c.name == E.problem)
    .where(is_among(E.id, "ids"))
    .with_for_update(of=evaluations, key_share=True, skip_locked=True)
)
_MARK_SUBMISSIONS_RUNNING = update(submissions).where(is_among(S.number, "numbers"))


JobFields = dict[str, Any]
"""The fields of a `Job`. The API only passes them on, and the worker validates them."""


class Claim(NamedTuple):
    """A worker's request to start one attempt at a job."""

    job_id: str
    attempt: int
    slot: FreeSlot


def start_jobs(tx: Transaction, claims: Sequence[Claim]) -> list[AnyRow | None]:
    """Marks the claimed jobs as running. Returns each one's row from before that, or None if it is refused.

    A claim may come from Redis, which may be out of date or forged. So all is checked again but the order.
    """
    if not claims:
        return []
    rows = {row.id: row for row in tx.db.execute(_LOCK_JOBS, {"ids": [claim.job_id for claim in claims]})}
    admission = _Admission(tx, list(rows.values()))
    granted = [row if (row := rows.get(c.job_id)) and admission.allows(row, c) else None for c in claims]
    if started := [(row, claim.slot) for row, claim in zip(granted, claims, strict=True) if row]:
        _mark_running(tx, started)
        repeatable = [(row.digest, slot.hardware) for row, slot in started if row.digest and slot.fingerprint]
        waiting.set_aside_equal(tx, repeatable)
    return granted


class _Admission:
    """Decides which claims of one transaction are granted."""

    def __init__(self, tx: Transaction, rows: Sequence[AnyRow]) -> None:
        self._known_hardware = tx.known_hardware
        self._spent_keys = quotas.out_of_gpu_time(
            tx.db, {parse_lane(row.line).key for row in rows if row.line and row.may_be_over_quota}
        )
        self._suspect_holders = suspect_holders(tx.db) if any(row.losses for row in rows) else set()
        self._granted: set[int] = set()
        self._repeatable: set[tuple[str, str]] = set()

    def allows(self, row: AnyRow, claim: Claim) -> bool:
        if row.status != Status.QUEUED or row.attempts + 1 != claim.attempt or row.number in self._granted:
            return False
        lane, slot = parse_lane(row.line), claim.slot
        if not slot.accepts(lane, self._known_hardware) or lane.is_held_back(self._spent_keys):
            return False
        if (row.digest, slot.fingerprint) in self._repeatable:  # It is about to be set aside.
            return False
        if row.losses:
            if slot.holder in self._suspect_holders:
                return False
            self._suspect_holders.add(slot.holder)
        self._granted.add(row.number)
        if row.digest and slot.fingerprint:
            self._repeatable.add((row.digest, slot.fingerprint))
        return True


def _mark_running(tx: Transaction, started: Sequence[tuple[AnyRow, FreeSlot]]) -> None:
    changes = []
    for row, slot in started:
        worker = {"holder": slot.holder, "running_on": slot.hardware, "fingerprint": slot.fingerprint}
        changes.append({"number": row.number, "attempts": row.attempts + 1, **worker})
        tx.log("Leased to a worker.", row.submission_id, row.id, attempt=row.attempts + 1, worker=slot.holder)
        if (lane := parse_lane(row.line)).priority is not Priority.RESCORE:
            tx.served_teams.append(lane.team)
    update_rows(tx.db, evaluations, changes, status=Status.RUNNING.value, started_at=now())
    if numbers := [row.submission for row, _ in started if row.purpose == Purpose.FIRST]:
        tx.db.execute(_MARK_SUBMISSIONS_RUNNING, {"numbers": numbers, "status": Status.RUNNING})


def read_jobs(db: Connection, rows: Sequence[AnyRow]) -> list[JobFields]:
    """Returns the job for each row of `start_jobs`. It lacks the problem's source, which can be large."""
    requests, at = read_request_fields(db, {row.submission for row in rows}), now()
    return [_as_job(db, row, requests[row.submission], at) for row in rows]


def _as_job(db: Connection, row: AnyRow, request: dict[str, Any], at: datetime) -> JobFields:
    lane = parse_lane(row.line)
    team = lane.team
    if row.purpose != Purpose.FIRST:
        # Re-scores and replays use no team's share, but they use the build cache of the submitter's team.
        team = team_of_submission(db, row.submission_id)
        request = request | {"hardware": row.wanted_hardware}
    return {
        "id": row.id,
        "attempt": row.attempts + 1,
        "request": request,
        "problem_version": row.version if row.problem else None,
        "seed": row.seed,
        "queued_s": max((at - row.created_at).total_seconds(), 0),
        "submission_id": row.submission_id,
        "priority": lane.priority.value,
        "is_suspect": row.losses > 0,
        "team": team,
    }
