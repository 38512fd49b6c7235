"""Jobs that are set aside to wait for another evaluation's result, so that they take no worker's slot.

`submissions/repeats.py` ends each wait, by answering the job or by putting it back in its lane.
"""

import hashlib
import json
from collections.abc import Collection

from sqlalchemy import Connection, bindparam, func, select, update

from kerneljudge.models.submissions import SubmissionRequest
from kerneljudge_api.db.schema import evaluations
from kerneljudge_api.queue.lanes import QUEUED, parse_lane

E = evaluations.c

WAITING = "waiting"
"""The status of such a job. It keeps the job from the scheduler. Callers see it as `queued`."""

_IGNORED_FIELDS = {"submitter", "tags", "metadata", "fresh", "compete", "hardware", "problem_version"}
"""A request's fields that change no result. A worker's fingerprint covers the hardware."""
_SELECT_EQUAL = select(E.number, E.line).where(E.digest == bindparam("digest"), QUEUED)
_SET_STATUS = update(evaluations).where(E.number == bindparam("of"))
_SIZES = select(E.line, func.count().label("size")).where(E.status == WAITING).group_by(E.line)


def digest_of(team: str, request: SubmissionRequest) -> str:
    """Returns a hash that equal submissions share.

    It covers the team, so that a repeated result reveals nothing of what other teams have sent. It does not
    cover the problem's version, which is compared separately.
    """
    text = json.dumps(team) + request.model_dump_json(exclude=_IGNORED_FIELDS)
    return hashlib.sha256(text.encode()).hexdigest()


def set_aside_equal(db: Connection, job: int, digest: str, hardware: str, known: Collection[str]) -> bool:
    """Makes the queued jobs wait that equal this one and suit its hardware. Returns whether there are any."""
    equal = [
        row.number
        for row in db.execute(_SELECT_EQUAL, {"digest": digest})
        if row.number != job and parse_lane(row.line).suits(hardware, known)
    ]
    set_status(db, equal, WAITING)
    return bool(equal)


def set_status(db: Connection, jobs: Collection[int], status: str) -> None:
    """Sets the jobs aside, or puts them back. A job keeps its position in its lane."""
    if jobs:
        db.execute(_SET_STATUS, [{"of": number, "status": status} for number in jobs])


def count_of_key(db: Connection, key: int) -> int:
    """Returns how many of the key's jobs are waiting."""
    return sum(row.size for row in db.execute(_SIZES) if parse_lane(row.line).key == key)
