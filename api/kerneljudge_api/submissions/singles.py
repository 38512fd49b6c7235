"""Submissions that are sent singly, each with its own idempotency key."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, select

from kerneljudge.errors import KernelJudgeError
from kerneljudge.models.submissions import Submission, SubmissionRequest
from kerneljudge_api.db.schema import submissions
from kerneljudge_api.db.text_store import read_request
from kerneljudge_api.db.transactions import Transaction, find_by_idempotency_key
from kerneljudge_api.exceptions import Conflict
from kerneljudge_api.problems.admission import Admission, Arrival
from kerneljudge_api.queue.lanes import Account
from kerneljudge_api.queue.position import QueuePositions
from kerneljudge_api.queue.quotas import QuotaUsage
from kerneljudge_api.submissions import repeats, store
from kerneljudge_api.submissions.store import NewSubmission

S = submissions.c

_USED_IDEMPOTENCY_KEYS = select(S.idempotency_key).where(
    S.idempotency_key.in_(bindparam("keys", expanding=True))
)


class Sent(NamedTuple):
    """A request that has arrived, and has not been checked against its problem or its quotas yet."""

    request: SubmissionRequest
    idempotency_key: str | None
    account: Account
    arrival: Arrival


def add(
    tx: Transaction, sent: Sequence[Sent], positions: QueuePositions
) -> list[Submission | KernelJudgeError]:
    """Stores the submissions, applying idempotency keys, their problems' rules and quotas.

    Returns, for each, the new submission, the earlier one with its idempotency key, or the error to raise.
    The earlier one uses no quota.
    """
    new, refused = _select_new(tx.db, sent)
    rows = store.add(tx, list(new.values()))
    left_the_queue = repeats.settle_new(tx, rows)
    added: dict[int, Submission] = {}
    last_position: dict[str, int] = {}  # By team. Only a team's first submission needs counting.
    for index, row in zip(new, rows, strict=True):
        team = sent[index].account.team
        if row["id"] in left_the_queue:
            added[index] = store.get(tx.db, row["id"], positions)
            continue
        if team in last_position:
            last_position[team] += 1
        else:
            last_position[team] = store.position(tx.db, row["id"], positions)
        added[index] = Submission(**row, finished_at=None, result=None, queue_position=last_position[team])
    return [
        added.get(n) or refused.get(n) or _earlier_submission(tx.db, item, positions)
        for n, item in enumerate(sent)
    ]


def _select_new(
    db: Connection, sent: Sequence[Sent]
) -> tuple[dict[int, NewSubmission], dict[int, KernelJudgeError]]:
    """Returns, by index, the submissions to store and the errors of the requests that are refused.

    A request whose idempotency key is already in use is in neither.
    """
    usage_by_key = {
        key: QuotaUsage(db, key) for key in sorted({item.account.key or 0 for item in sent}) if key
    }
    keys = [item.idempotency_key for item in sent if item.idempotency_key is not None]
    used_keys = set(db.scalars(_USED_IDEMPOTENCY_KEYS, {"keys": keys}) if keys else ())
    new, refused, admission = {}, {}, Admission(db)
    for index, (request, key, account, arrival) in enumerate(sent):
        if key is not None and key in used_keys:
            continue
        try:
            terms = admission.terms_for(request, arrival)
            if account.key:
                usage_by_key[account.key].take(1)
        except KernelJudgeError as error:
            refused[index] = error
        else:
            new[index] = NewSubmission(request, terms, account, key)
            used_keys.add(key)
    return new, refused


def _earlier_submission(db: Connection, sent: Sent, positions: QueuePositions) -> Submission | Conflict:
    """Returns the earlier submission with this idempotency key, or a `Conflict` if its request differs."""
    earlier = find_by_idempotency_key(db, submissions, sent.idempotency_key)
    if earlier and read_request(db, earlier.number) == sent.request:
        return store.get(db, earlier.id, positions)
    return Conflict.reused_idempotency_key()
