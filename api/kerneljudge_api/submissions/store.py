"""Storing, reading and finishing submissions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, bindparam, insert, select, update

from kerneljudge.models.evaluations import Priority, Purpose
from kerneljudge.models.results import Result
from kerneljudge.models.submissions import Status, Submission, SubmissionRequest
from kerneljudge_api.db.bulk_update import update_rows
from kerneljudge_api.db.code_digests import digest_of_code
from kerneljudge_api.db.schema import HELD, WAITING, batch_items, batches, evaluations, submissions, tags
from kerneljudge_api.db.text_store import read_request, read_texts, store_requests
from kerneljudge_api.db.transactions import (
    ID_CHARS,
    AnyRow,
    Transaction,
    find_by_idempotency_key,
    is_id,
    new_id,
    now,
)
from kerneljudge_api.exceptions import NotFound
from kerneljudge_api.problems.admission import Terms
from kerneljudge_api.queue import jobs, waiting
from kerneljudge_api.queue.lanes import Account, parse_lane
from kerneljudge_api.queue.position import QueuePositions

E, S = evaluations.c, submissions.c


@dataclass
class NewSubmission:
    """A request that is to be stored as a submission, with its terms and the account that pays.

    Making one hashes its texts, so make large ones outside a write.
    """

    request: SubmissionRequest
    terms: Terms
    account: Account
    idempotency_key: str | None = None

    def __post_init__(self) -> None:
        request = self.request
        self.source_digest = digest_of_code(request.problem, request.source, request.files)
        self.digest = None if request.fresh else waiting.digest_of(self.account.team, request)


_SUBMISSION_COLUMNS = (
    S.id,
    S.status,
    S.problem,
    S.submitter,
    S.tags,
    S.metadata,
    S.created_at,
    S.finished_at,
    S.disqualified,
    S.unranked,
)
SELECT_WITH_RESULT = select(S.number, *_SUBMISSION_COLUMNS, E.result).outerjoin_from(
    submissions, evaluations, E.number == S.evaluation
)
"""A query for submissions with their current results, in the form that `as_submission` takes."""
_SELECT_BY_ID = SELECT_WITH_RESULT.where(S.id == bindparam("id"))
_SELECT_CODE = _SELECT_BY_ID.with_only_columns(S.number, E.code_is_source, E.code)
_SELECT_LANE = select(E.line, E.number, E.status).where(E.id == bindparam("id"))
_RESERVE_TURNS = update(batches).where(batches.c.number == bindparam("of"))
_RESERVE_TURNS = _RESERVE_TURNS.values(last_turn=batches.c.last_turn + bindparam("more"))
_RESERVE_TURNS = _RESERVE_TURNS.returning(batches.c.id, batches.c.last_turn)
_INSERT = insert(submissions).returning(S.id, S.number)
_INSERT_TAG = insert(tags)


def add(
    tx: Transaction, sent: Sequence[NewSubmission], batch: int | None = None, *, is_held: bool = False
) -> list[dict[str, Any]]:
    """Inserts the submissions and queues their first evaluations. Returns their rows, in the same order.

    The caller must pass those to `repeats.settle_new`. With `is_held`, it must also queue them, later.
    """
    if not sent:
        return []
    common = {"status": HELD if is_held else Status.QUEUED, "batch": batch}
    rows: list[dict[str, Any]] = [
        {"id": new_id(), "idempotency_key": new.idempotency_key, "source_digest": new.source_digest, **common}
        | {"created_at": new.terms.sent_at, "unranked": new.terms.unranked}
        | {"competes": new.request.compete and new.terms.unranked is None}
        | {name: getattr(new.request, name) for name in ("problem", "submitter", "tags", "metadata")}
        for new in sent
    ]
    numbers = {row.id: row.number for row in tx.db.execute(_INSERT, rows)}
    requests, tag_rows, first_jobs = {}, list[dict[str, Any]](), []
    for row, new in zip(rows, sent, strict=True):
        request, row["number"], row["digest"] = new.request, numbers[row["id"]], new.digest
        link = {"submission": row["number"]}
        requests[row["number"]] = request
        tag_rows += (link | {"tag": tag} for tag in set(request.tags))
        wanted = {
            "problem": request.problem,
            "wanted_hardware": request.hardware,
            "wanted_version": new.terms.version,
        }
        first_jobs.append(
            link
            | wanted
            | {name: row[name] for name in ("id", "status", "digest")}
            | {"account": new.account}
        )
        if not is_held:
            tx.log("Stored.", row["id"], submitter=request.submitter, problem=request.problem)
    store_requests(tx.db, requests)
    if tag_rows:
        tx.db.execute(_INSERT_TAG, tag_rows)
    jobs.enqueue(tx, Purpose.FIRST, Priority.LIVE if batch is None else Priority.BATCH, first_jobs)
    return rows


def get(db: Connection, submission_id: str, positions: QueuePositions | None = None) -> Submission:
    """Returns the submission, or raises `NotFound`. Given `positions`, a queued one has its position."""
    if not is_id(submission_id) or (row := db.execute(_SELECT_BY_ID, {"id": submission_id}).first()) is None:
        raise NotFound.for_id("submission", submission_id)
    if positions is None or row.status != Status.QUEUED:
        return as_submission(row)
    return as_submission(row, position(db, submission_id, positions))


def full_id(db: Connection, start: str) -> str:
    """Returns the id of the one submission whose id begins with `start`. Raises if there are none or many."""
    is_match = S.id.between(start, start.ljust(ID_CHARS, "f")) & (S.status != HELD)
    match db.scalars(select(S.id).where(is_match).limit(2)).all() if is_id(start) else []:
        case [found]:
            return str(found)
        case []:
            raise NotFound.for_id("submission", start)
    raise NotFound(f"Several submissions have an id that begins with {start!r}. Give more of it.")


def as_submission(row: AnyRow, queue_position: int | None = None) -> Submission:
    fields = row._asdict()
    fields["result"] = fields["result"] and Result.model_validate_json(fields["result"])
    return Submission(**fields, queue_position=queue_position)


def with_source(db: Connection, submission: Submission) -> Submission:
    """Returns the submission with its source, the code that was judged, and the rest of its request."""
    if (row := db.execute(_SELECT_CODE, {"id": submission.id}).first()) is None:
        raise NotFound.for_id("submission", submission.id)
    fields = read_request(db, row.number).model_dump(mode="json")
    source = fields.pop("source")
    code = source if row.code_is_source else row.code and read_texts(db, [row.code])[row.code]
    return submission.model_copy(update={"source": source, "code": code, "request": fields})


def find_by_key(db: Connection, idempotency_key: str) -> Submission | None:
    row = find_by_idempotency_key(db, submissions, idempotency_key)
    return None if row is None else get(db, row.id)


def release_idempotency_key(tx: Transaction, submission_id: str) -> None:
    """Frees the submission's idempotency key, so that another submission can use it."""
    tx.db.execute(update(submissions).where(S.id == submission_id).values(idempotency_key=None))


def finish(tx: Transaction, endings: Sequence[tuple[AnyRow, dict[str, object]]]) -> None:
    """Gives submissions their final columns, and numbers those of a batch in the order of finishing.

    Each item is a row with `submission`, `submission_id` and `batch`, and the columns to set.
    """
    if not endings:
        return
    rows = [row for row, _ in endings]
    update_rows(
        tx.db,
        submissions,
        [{"number": row.submission, **columns} for row, columns in endings],
        finished_at=now(),
    )
    tx.topics.update(row.submission_id for row in rows)
    for batch in sorted({row.batch for row in rows} - {None}):
        numbers = sorted(row.submission for row in rows if row.batch == batch)
        batch_id, last = tx.db.execute(_RESERVE_TURNS, {"of": batch, "more": len(numbers)}).one()
        turns = [
            {"submission": number, "turn": turn}
            for turn, number in enumerate(numbers, last - len(numbers) + 1)
        ]
        update_rows(tx.db, batch_items, turns)
        tx.topics.add(batch_id)


def position(db: Connection, submission_id: str, positions: QueuePositions) -> int:
    """Returns a queued submission's position. One that waits for another's result has nothing ahead of it."""
    first = db.execute(_SELECT_LANE, {"id": submission_id}).one()
    if first.status == WAITING:
        return 1
    return positions.position(db, parse_lane(first.line), first.number)
