"""Jobs that are set aside to wait for another evaluation's result, so that they take no worker's slot.

`submissions/repeats.py` ends each wait, by answering the job or by putting it back in its lane.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Collection
from typing import Any

from sqlalchemy import Connection, bindparam, func, select, update

from kerneljudge.models.submissions import SubmissionRequest
from kerneljudge_api.db.schema import WAITING, evaluations
from kerneljudge_api.db.transactions import Transaction
from kerneljudge_api.queue.lanes import QUEUE_TOPIC, QUEUED, parse_lane

E = evaluations.c

_IGNORED_FIELDS = {"submitter", "tags", "metadata", "fresh", "compete", "hardware", "problem_version"}
"""A request's fields that change no result. A worker's fingerprint covers the hardware."""
_LOCK_EQUAL = select(E.number, E.line, E.digest).where(
    E.digest.in_(bindparam("digests", expanding=True)), QUEUED
)
_LOCK_EQUAL = _LOCK_EQUAL.with_for_update(key_share=True, skip_locked=True)
_SET_STATUS = update(evaluations).where(E.number == bindparam("of"))
_SIZES = select(E.line, func.count().label("size")).where(E.status == WAITING).group_by(E.line)


def digest_of(team: str, request: SubmissionRequest) -> str:
    """Returns a hash that equal submissions share.

    It covers the team, so that a repeated result reveals nothing of what other teams have sent. It does not
    cover the problem's version, which is compared separately.
    """
    text = json.dumps(team) + request.model_dump_json(exclude=_IGNORED_FIELDS)
    return hashlib.sha256(text.encode()).hexdigest()


def set_aside_equal(tx: Transaction, started: Collection[tuple[str, Any]]) -> None:
    """Sets aside the queued jobs that equal one that has started, given as its digest and its hardware."""
    hardware_by_digest = defaultdict(set)
    for digest, hardware in started:
        hardware_by_digest[digest].add(hardware)
    rows = tx.db.execute(_LOCK_EQUAL, {"digests": list(hardware_by_digest)}).all() if started else []
    equal = [
        row.number
        for row in rows
        if any(parse_lane(row.line).suits(name, tx.known_hardware) for name in hardware_by_digest[row.digest])
    ]
    set_status(tx, equal, WAITING)


def set_status(tx: Transaction, jobs: Collection[int], status: str) -> None:
    """Sets the jobs aside, or puts them back. A job keeps its position in its lane."""
    if jobs:
        tx.db.execute(_SET_STATUS, [{"of": number, "status": status} for number in jobs])
        tx.topics.add(QUEUE_TOPIC)


def count_of_key(db: Connection, key: int) -> int:
    """Returns how many of the key's jobs are waiting."""
    return sum(row.size for row in db.execute(_SIZES) if parse_lane(row.line).key == key)
