"""The result cache: which stored result, if any, a job may repeat.

It has no entries of its own. An evaluation's `digest` says what was judged, and its `fingerprint` says what
judged it. A job may repeat a result only while a worker that could take the job has that fingerprint.
"""

import json
from collections import defaultdict
from collections.abc import Collection

from sqlalchemy import Connection, bindparam, exists, func, select, update

from kerneljudge.models.evaluations import Priority
from kerneljudge.models.results import Verdict
from kerneljudge.models.submissions import Status
from kerneljudge_api.boards.ranking import Board
from kerneljudge_api.db.schema import evaluations, submissions
from kerneljudge_api.db.text_store import read_request
from kerneljudge_api.db.transactions import AnyRow, Transaction
from kerneljudge_api.queue import jobs, waiting
from kerneljudge_api.queue.lanes import QUEUED, parse_lane, team_of_submission

E, S = evaluations.c, submissions.c

REPEATABLE_VERDICTS = [
    verdict
    for verdict in Verdict
    if verdict.judges_submission and verdict not in (Verdict.TIMEOUT, Verdict.RESOURCE_LIMIT)
]
"""The verdicts that an equal submission deserves too. Those two can depend on what else the host was doing.
"""

_FINGERPRINTS = bindparam("fingerprints", type_=E.fingerprint.type, expanding=True)
_MATCHES = (E.digest.in_(bindparam("digests", expanding=True)), E.fingerprint.in_(_FINGERPRINTS))
# An overturned result still hides older ones: whatever was wrong with it is wrong with those too.
_LATEST = select(func.max(E.number)).group_by(E.digest, E.fingerprint).correlate(None)
_LATEST = _LATEST.where(
    *_MATCHES, E.status == Status.DONE, E.verdict.in_(REPEATABLE_VERDICTS), E.counts | E.is_overturned
)
_ENTRIES = (
    select(E.id, E.digest, E.fingerprint, E.problem_version, E.result, E.is_rankable, E.is_overturned)
    .add_columns(E.code_is_source, E.code, E.seed, (S.evaluation == E.number).label("is_current"))
    .join_from(evaluations, submissions, S.number == E.submission)
    .where(E.number.in_(_LATEST))
    .order_by(E.number.desc())
)
_RUNNING = select(E.digest, E.fingerprint).where(*_MATCHES, jobs.RUNNING)
_OTHER = evaluations.alias("other")
_BEING_CONFIRMED = (
    select(*(_OTHER.c[name] for name in ("digest", "fingerprint", *Board._fields)), S.submitter)
    .join_from(evaluations, _OTHER, _OTHER.c.number == E.confirms)
    .join(submissions, S.number == E.submission)
    .where(jobs.UNFINISHED, E.priority == Priority.CONFIRMATION, S.status == Status.RUNNING)
)
_IS_KNOWN = exists().where(
    _OTHER.c.digest == E.digest,
    _OTHER.c.status.in_([Status.DONE, Status.RUNNING]),
    _OTHER.c.fingerprint.in_(_FINGERPRINTS),
)


class Lookup:
    """What the cache holds for some digests, and what it is about to hold. Valid until the next write."""

    def __init__(self, tx: Transaction, digests: Collection[str]) -> None:
        self._tx = tx
        self._hardware = tx.fingerprints
        self._entries: dict[str, list[AnyRow]] = defaultdict(list)
        self._expected: set[tuple[str, str]] = set()
        self._fingerprints_by_lane: dict[str, list[str]] = {}
        self.being_confirmed: set[tuple[Board, str]] = set()
        """Each board and submitter for which an unfinished submission is being measured a second time."""
        if not self._hardware:
            return
        matching = {"digests": list(digests), "fingerprints": list(self._hardware)}
        for entry in tx.db.execute(_ENTRIES, matching):
            self._entries[entry.digest].append(entry)
        self._expected.update((row.digest, row.fingerprint) for row in tx.db.execute(_RUNNING, matching))
        for row in tx.db.execute(_BEING_CONFIRMED):
            self._expected.add((row.digest, row.fingerprint))
            self.being_confirmed.add((Board(row.problem, row.problem_version, row.hardware), row.submitter))

    @property
    def digests_found(self) -> set[str]:
        """The digests that have an entry, or will have one soon."""
        return {*self._entries, *(digest for digest, _ in self._expected)}

    def origin_for(self, job: AnyRow) -> AnyRow | None:
        """Returns the evaluation whose result the job may repeat: the latest that suits it, if it stands."""
        suitable = (one for one in self._entries.get(job.digest, ()) if one.fingerprint in self._suiting(job))
        latest = next(suitable, None)
        if latest is None or latest.is_overturned or not latest.is_current:
            return None
        return latest if job.problem is None or latest.problem_version == job.wanted_version else None

    def expects_result_for(self, job: AnyRow) -> bool:
        """Whether an equal submission is being judged, by a worker whose result the job could repeat."""
        return any((job.digest, fingerprint) in self._expected for fingerprint in self._suiting(job))

    def _suiting(self, job: AnyRow) -> list[str]:
        """Returns the fingerprints of the workers that could take the job."""
        if job.line not in self._fingerprints_by_lane:
            lane = parse_lane(job.line)
            known = self._tx.known_hardware
            self._fingerprints_by_lane[job.line] = [
                fingerprint for fingerprint, hardware in self._hardware.items() if lane.suits(hardware, known)
            ]
        return self._fingerprints_by_lane[job.line]


def queued_digests_known_to(db: Connection, fingerprints: Collection[str]) -> set[str]:
    """Returns the digests of the queued jobs whose equal was, or is being, judged with such a fingerprint."""
    query = select(E.digest).where(QUEUED, _IS_KNOWN)
    return set(db.scalars(query, {"fingerprints": list(fingerprints)}))


def digest_of_judged(db: Connection, job: AnyRow) -> str | None:
    """Returns the digest to store with a job's result. Even a job that had to run can be repeated later."""
    if job.digest is None and job.fingerprint is not None:
        return waiting.digest_of(team_of_submission(db, job.submission_id), read_request(db, job.submission))
    digest: str | None = job.digest
    return digest


def overturn(db: Connection, evaluation: int) -> None:
    """Bars the evaluation's result from being repeated or, if it is a repeat, the one that it repeats.

    The mark is never removed: at worst it costs a cache miss.
    """
    row = db.execute(select(E.id, E.result).where(E.number == evaluation)).one()
    origin = json.loads(row.result).get("cached_from") or row.id
    db.execute(update(evaluations).where(E.id == origin).values(is_overturned=True))
