"""The record of submissions. Each change of status is one conditional update, so races have one winner."""

import secrets
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from sqlalchemy import ColumnElement, Engine, select, update
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from kerneljudge.errors import KernelJudgeError
from kerneljudge.jobs import MAX_ATTEMPTS, Failure, Job, gave_up
from kerneljudge.results import Result
from kerneljudge.submissions import Status, Submission, SubmissionRequest
from kerneljudge_api.schema import SubmissionRow as Row

_UNFINISHED = Row.status.in_([Status.QUEUED, Status.RUNNING])
_RUNNING = Row.status == Status.RUNNING


class UnknownSubmission(KernelJudgeError):
    pass


class Conflict(KernelJudgeError):
    """The request does not fit what is already stored."""


@dataclass(frozen=True)
class Ticket:
    """What it takes to queue a submission."""

    id: str
    attempts: int
    wanted_hardware: str | None


class Store:
    def __init__(self, engine: Engine, lease_s: float) -> None:
        self._engine = engine
        self._lease_s = lease_s

    def add(self, request: SubmissionRequest, idempotency_key: str | None) -> tuple[str, bool]:
        """The submission's id, and whether it is new."""
        submission_id = secrets.token_hex(12)
        row = Row(
            id=submission_id,
            status=Status.QUEUED,
            created_at=_now(),
            idempotency_key=idempotency_key,
            request=request.model_dump_json(),
            problem=request.problem,
            submitter=request.submitter,
            tags=request.tags,
            wanted_hardware=request.hardware,
            seed=secrets.token_hex(32),
            attempts=0,
            ranked=False,
        )
        try:
            with Session(self._engine) as session, session.begin():
                session.add(row)
        except IntegrityError:
            with Session(self._engine) as session:
                earlier = session.scalars(select(Row).where(Row.idempotency_key == idempotency_key)).one()
                if SubmissionRequest.model_validate_json(earlier.request) != request:
                    raise Conflict("This Idempotency-Key was already used for a different request.") from None
                return earlier.id, False
        return submission_id, True

    def get(self, submission_id: str) -> Submission:
        with Session(self._engine) as session:
            row = session.get(Row, submission_id) if submission_id.isalnum() else None
            if row is None:
                raise UnknownSubmission(f"There is no submission with the id {submission_id[:64]!r}.")
            return Submission.model_validate(row, from_attributes=True)

    def find(self, idempotency_key: str) -> Submission | None:
        with Session(self._engine) as session:
            row = session.scalars(select(Row).where(Row.idempotency_key == idempotency_key)).one_or_none()
            return None if row is None else Submission.model_validate(row, from_attributes=True)

    def release_key(self, submission_id: str) -> None:
        self._change(submission_id, Row.idempotency_key.is_not(None), idempotency_key=None)

    def cancel(self, submission_id: str) -> None:
        self._change(submission_id, _UNFINISHED, status=Status.CANCELLED, finished_at=_now())

    def queued(self, limit: int) -> list[Ticket]:
        """The oldest first."""
        query = select(Row.id, Row.attempts, Row.wanted_hardware).where(Row.status == Status.QUEUED)
        with self._engine.connect() as connection:
            return [Ticket(*row) for row in connection.execute(query.order_by(Row.created_at).limit(limit))]

    def claim(self, submission_id: str) -> Job | None:
        """None unless it was queued. The caller adds the problem's source."""
        claim = (
            update(Row)
            .where(Row.id == submission_id, Row.status == Status.QUEUED)
            .values(status=Status.RUNNING, attempts=Row.attempts + 1, lease_until=self._lease_end())
        )
        with self._engine.begin() as connection:
            columns = Row.attempts, Row.request, Row.seed, Row.created_at
            row = connection.execute(claim.returning(*columns)).one_or_none()
        if row is None:
            return None
        return Job(
            id=submission_id,
            attempt=row.attempts,
            request=SubmissionRequest.model_validate_json(row.request),
            problem_source=None,
            seed=row.seed,
            lease_s=self._lease_s,
            queued_s=max((_now() - row.created_at).total_seconds(), 0),
        )

    def renew(self, submission_id: str, attempt: int) -> bool:
        return self._change(
            submission_id, _RUNNING & (Row.attempts == attempt), lease_until=self._lease_end()
        )

    def renew_all(self) -> None:
        """For start-up: no worker could renew while the API was away."""
        with self._engine.begin() as connection:
            connection.execute(update(Row).where(_RUNNING).values(lease_until=self._lease_end()))

    def finish(self, submission_id: str, result: Result) -> bool:
        """The first verdict written wins, from whichever attempt."""
        return self._change(submission_id, _UNFINISHED & (Row.attempts > 0), **_columns_of(result))

    def fail(self, submission_id: str, failure: Failure) -> bool:
        """Queue it again or, after the last attempt, end it as our fault."""
        current = _RUNNING & (Row.attempts == failure.attempt)
        if failure.attempt < MAX_ATTEMPTS:
            return self._change(submission_id, current, status=Status.QUEUED, lease_until=None)
        return self._change(submission_id, current, **_columns_of(gave_up(failure.reason)))

    def expired(self) -> list[tuple[str, int]]:
        """The id and attempt of each running submission whose worker has fallen silent."""
        query = select(Row.id, Row.attempts).where(_RUNNING, Row.lease_until < _now())
        with self._engine.connect() as connection:
            return [(row.id, row.attempts) for row in connection.execute(query)]

    def _change(self, submission_id: str, condition: ColumnElement[bool], **values: object) -> bool:
        with self._engine.begin() as connection:
            change = update(Row).where(Row.id == submission_id, condition).values(**values)
            return connection.execute(change).rowcount == 1

    def _lease_end(self) -> datetime:
        return _now() + timedelta(seconds=self._lease_s)


def _columns_of(result: Result) -> dict[str, object]:
    return {
        "status": Status.DONE,
        "finished_at": _now(),
        "lease_until": None,
        "result": result.model_dump(mode="json"),
        "ranked": result.ranked,
        "problem_version": result.problem_version,
        "hardware": result.environment.hardware if result.environment else None,
        "score": result.score,
        "speedup": result.speedup,
    }


def _now() -> datetime:
    return datetime.now(UTC)
