"""Disqualifying a submission as it is judged, if its code has been disqualified before."""

from collections.abc import Sequence

from sqlalchemy import Connection, bindparam, exists, insert, select, update

from kerneljudge_api.db.code_digests import digest_of_code
from kerneljudge_api.db.schema import disqualified_code, rulings, submissions
from kerneljudge_api.db.text_store import read_requests
from kerneljudge_api.db.transactions import AnyRow, Transaction, in_chunks, now

S, D = submissions.c, disqualified_code.c

_UPDATE_SUBMISSION = update(submissions).where(S.number == bindparam("of"))
_COVERED = (
    select(S.number, D.reason)
    .join_from(submissions, disqualified_code, (D.digest == S.source_digest) | (D.digest == S.code_digest))
    .where(S.number.in_(bindparam("numbers", expanding=True)), S.disqualified.is_(None))
)
IS_COVERED = exists().where(D.digest == S.source_digest)
"""Whether a ruling covers a submission's source. If code is extracted from that, one may cover the code."""
_DISQUALIFIED = select(S.disqualified).where(S.number == bindparam("of"))


def record_extracted(tx: Transaction, extracted: Sequence[tuple[AnyRow, str | None]]) -> None:
    """Stores the digest of the code that was taken out of each job's source, if any was."""
    named = [(job, code) for job, code in extracted if code is not None and job.problem is not None]
    requests = read_requests(tx.db, [job.submission for job, _ in named]) if named else {}
    digests = [
        {
            "of": job.submission,
            "code_digest": digest_of_code(job.problem, code, requests[job.submission].files),
        }
        for job, code in named
    ]
    if digests:
        tx.db.execute(_UPDATE_SUBMISSION, digests)


def disqualify_covered(tx: Transaction, numbers: Sequence[int]) -> None:
    """Disqualifies those of the submissions that an earlier ruling covers. Call it before they are ranked."""
    for chunk in in_chunks(numbers):
        reasons = {row.number: row.reason for row in tx.db.execute(_COVERED, {"numbers": chunk})}
        for number, reason in reasons.items():
            set_ruling(tx, [number], reason, disqualifies=True)


def set_ruling(tx: Transaction, numbers: Sequence[int], reason: str, *, disqualifies: bool) -> None:
    """Marks the submissions as disqualified or not, and adds that to their histories."""
    ruling = {"action": "disqualified" if disqualifies else "reinstated", "reason": reason, "at": now()}
    mark = {"disqualified": reason if disqualifies else None}
    if numbers:
        tx.db.execute(insert(rulings), [{"submission": number, **ruling} for number in numbers])
        tx.db.execute(_UPDATE_SUBMISSION, [{"of": number, **mark} for number in numbers])


def is_disqualified(db: Connection, submission: int) -> bool:
    return db.scalar(_DISQUALIFIED, {"of": submission}) is not None
