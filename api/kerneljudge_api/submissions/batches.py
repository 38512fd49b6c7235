"""Batches: their items are ordinary submissions, which wait behind those sent alone."""

import hashlib
import json
from collections.abc import Callable, Sequence

from fastapi import HTTPException
from pydantic import ValidationError
from sqlalchemy import Connection, bindparam, func, insert, select, update

from kerneljudge.errors import KernelJudgeError
from kerneljudge.models.batches import MAX_BATCH_ITEMS, Batch, BatchItem, BatchStatus, BatchSummary
from kerneljudge.models.results import Verdict
from kerneljudge.models.submissions import Status, SubmissionRequest, describe_invalid
from kerneljudge_api.auth.permissions import Caller
from kerneljudge_api.db.schema import batch_items, batches, submissions
from kerneljudge_api.db.transactions import Transaction, by_id, by_key, new_id, now, request_of
from kerneljudge_api.exceptions import Conflict, Invalid
from kerneljudge_api.queue import quotas
from kerneljudge_api.queue.lanes import Account
from kerneljudge_api.submissions import store
from kerneljudge_api.web.request_limits import MAX_BODY_BYTES, Shape

B, S, Item = batches.c, submissions.c, batch_items.c

Admitted = SubmissionRequest | str
"""A request, or why it is refused."""

_WITHOUT_VERDICT = [verdict for verdict in Verdict if not verdict.judges_submission]


def read_items(
    body: bytes, is_lines: bool, admit: Callable[[SubmissionRequest], SubmissionRequest]
) -> list[Admitted]:
    """In JSON Lines, even an item that is not JSON is refused alone."""
    items = _lines(body) if is_lines else _listed(body)
    if not 1 <= len(items) <= MAX_BATCH_ITEMS:
        size = "more" if items else "none"
        raise Invalid(f"A batch has from 1 to {MAX_BATCH_ITEMS:,} submissions, and this one has {size}.")

    def admitted(item: object) -> Admitted:
        try:
            return admit(
                SubmissionRequest.model_validate(_parse_line(item) if isinstance(item, bytes) else item)
            )
        except ValidationError as error:
            return describe_invalid(error.errors()).replace("The body", "The item")
        except KernelJudgeError as error:
            return str(error)

    return [admitted(item) for item in items]


def add(tx: Transaction, items: Sequence[Admitted], body: bytes, caller: Caller, key: str | None) -> str:
    digest, owner = hashlib.sha256(body).hexdigest(), caller.name
    if (earlier := by_key(tx.db, batches, key)) is not None:
        if (earlier.digest, earlier.owner) != (digest, owner):
            raise Conflict.of_key()
        return str(earlier.id)
    sent = [store.Sent(item, None, caller.account) for item in items if not isinstance(item, str)]
    quotas.take(tx.db, caller.account.key, len(sent))
    batch_id = new_id()
    row = {"id": batch_id, "created_at": now(), "idempotency_key": key, "digest": digest, "owner": owner}
    adding = insert(batches).values(**row, is_cancelled=False, last_turn=len(items))
    batch = tx.db.execute(adding.returning(B.number)).scalar_one()
    stored = iter(store.add(tx, sent, batch))
    rows = [
        {"submission": None, "error": _storable(item), "turn": position + 1}
        if isinstance(item, str)
        else {"submission": next(stored)["number"], "error": None, "turn": None}
        for position, item in enumerate(items)
    ]
    tx.db.execute(insert(batch_items), [{"batch": batch, "position": n, **row} for n, row in enumerate(rows)])
    return batch_id


def has_news(db: Connection, batch_id: str, after: int | None) -> bool:
    """Whether it has ended, or has a result that follows `after`."""
    own = select(Item.position).where(Item.batch == by_id(db, batches, batch_id).number).limit(1)
    if db.scalar(own.where(Item.turn.is_(None))) is None:
        return True
    return after is not None and db.scalar(own.where(Item.turn > after)) is not None


def get(db: Connection, batch_id: str, after: int, limit: int) -> Batch:
    batch = by_id(db, batches, batch_id)
    page = select(batch_items).where(Item.batch == batch.number, Item.turn > after).order_by(Item.turn)
    rows = db.execute(page.limit(limit + 1)).all()
    items = rows[:limit]
    found = db.execute(store.WITH_RESULT.where(S.number.in_([item.submission for item in items])))
    shown = {row.number: store.as_submission(row) for row in found}
    total, summary = _summarise(db, batch.number)
    finished = sum(summary.verdicts.values()) + summary.rejected + summary.cancelled
    ended = BatchStatus.CANCELLED if batch.is_cancelled else BatchStatus.DONE
    return Batch(
        id=batch_id,
        status=ended if finished == total else BatchStatus.RUNNING,
        created_at=batch.created_at,
        total=total,
        finished=finished,
        summary=summary,
        results=[
            BatchItem(position=i.position, submission=shown.get(i.submission), error=i.error) for i in items
        ],
        cursor=items[-1].turn if items else after,
        has_more=len(rows) > limit,
    )


def owner_of(db: Connection, batch_id: str) -> str | None:
    owner: str | None = by_id(db, batches, batch_id).owner
    return owner


def cancel(tx: Transaction, batch_id: str) -> None:
    """What is done stays done."""
    if not has_news(tx.db, batch_id, None):
        batch = by_id(tx.db, batches, batch_id).number
        store.cancel_all(tx, S.number.in_(select(Item.submission).where(Item.batch == batch)))
        tx.db.execute(update(batches).where(B.number == batch).values(is_cancelled=True))
        tx.note_action("cancel_batch", batch_id)


def resume(tx: Transaction, batch_id: str, account: Account) -> None:
    """A final status never changes, so each item that is to run again gets a new submission."""
    batch = by_id(tx.db, batches, batch_id).number
    query = select(Item.position, S.number, S.status, S.verdict).join(
        submissions, S.number == Item.submission
    )
    items = tx.db.execute(query.where(Item.batch == batch).order_by(Item.position))
    if again := [
        item for item in items if item.status == Status.CANCELLED or item.verdict in _WITHOUT_VERDICT
    ]:
        quotas.take(tx.db, account.key, len(again))
        stored = store.add(tx, [store.Sent(request_of(tx.db, i.number), None, account) for i in again], batch)
        tx.note_action("resume_batch", batch_id)
        rows = [
            {"at": item.position, "submission": row["number"], "turn": None}
            for item, row in zip(again, stored, strict=True)
        ]
        tx.db.execute(update(batch_items).where(Item.batch == batch, Item.position == bindparam("at")), rows)
    tx.db.execute(update(batches).where(B.number == batch).values(is_cancelled=False))


def _summarise(db: Connection, batch: int) -> tuple[int, BatchSummary]:
    figures = (
        func.count().label("size"),
        func.count(S.score).label("scored"),
        func.sum(S.score).label("scores"),
    )
    query = select(S.status, S.verdict, *figures, func.max(S.speedup).label("best"))
    query = query.outerjoin_from(batch_items, submissions, S.number == Item.submission)
    groups = db.execute(query.where(Item.batch == batch).group_by(S.status, S.verdict)).all()
    scored = sum(group.scored for group in groups)
    if any(group.verdict == Verdict.ACCEPTED and not group.scored for group in groups):
        scored = 0  # In `verify` mode only failures have a score, and their mean says nothing.
    return sum(group.size for group in groups), BatchSummary(
        verdicts={group.verdict: group.size for group in groups if group.verdict},
        rejected=sum(group.size for group in groups if group.status is None),
        cancelled=sum(group.size for group in groups if group.status == Status.CANCELLED),
        mean_score=sum(group.scores or 0 for group in groups) / scored if scored else None,
        best_speedup=max((group.best for group in groups if group.best), default=None),
    )


def _lines(body: bytes) -> list[bytes]:
    """A blank line is an item too, so that positions follow the lines."""
    return body.rstrip().split(b"\n", MAX_BATCH_ITEMS) if body.strip() else []


def _listed(body: bytes) -> list[object]:
    match _parse(body):
        case {"submissions": list(items), **others} if not others:
            return items
    raise Invalid('The body must be {"submissions": [...]}, with no other field.')


def _storable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\0")


def _parse_line(line: bytes) -> object:
    if len(line) > MAX_BODY_BYTES:
        raise KernelJudgeError(f"The line is larger than {MAX_BODY_BYTES >> 20} MiB.")
    try:
        Shape().feed(line)
    except HTTPException as refusal:
        raise KernelJudgeError(refusal.detail) from None
    return _parse(line)


def _parse(text: bytes) -> object:
    try:
        return json.loads(text.decode("utf-8-sig"))
    except json.JSONDecodeError as error:
        raise KernelJudgeError(f"This is not valid JSON: {error.msg}, at character {error.pos}.") from None
    except (ValueError, RecursionError):
        raise KernelJudgeError(
            "This is not valid JSON: it must be UTF-8, and not nested without end."
        ) from None
