"""What a worker's answer changes."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta
from typing import Literal, NamedTuple

from sqlalchemy import bindparam, select, update

from kerneljudge._shared.hardware import ANY_GPU
from kerneljudge.models.evaluations import Priority, Purpose
from kerneljudge.models.results import MAX_MESSAGE_CHARS, Result, Verdict
from kerneljudge.models.submissions import Status
from kerneljudge.models.worker_protocol import MAX_ATTEMPTS, Failure, Judgement, gave_up
from kerneljudge_api.boards import standings
from kerneljudge_api.boards.ranking import Board
from kerneljudge_api.db.schema import LIVE, evaluations, submissions
from kerneljudge_api.db.transactions import AnyRow, Transaction, is_id, now
from kerneljudge_api.queue import jobs, leases, quotas
from kerneljudge_api.queue.lanes import account_of, line_of
from kerneljudge_api.rescoring import diff
from kerneljudge_api.submissions import overturned, store

E, S = evaluations.c, submissions.c

_UNCONFIRMED = " It is not ranked, since it could not be measured a second time. Send it again."
_MOST_HANDOUTS = 20  # Even if it is never to blame.
_OF_THE_CODE = {"code_is_source", "extracted_code"}
_OF_SUBMISSION = (
    S.evaluation.label("shown_evaluation"),
    S.competes,
    S.submitter,
    S.batch,
    S.status.label("submission_status"),
    S.id.label("submission_id"),
)
_BY_IDS = select(evaluations, *_OF_SUBMISSION).join_from(evaluations, submissions, S.number == E.submission)
_BY_IDS = _BY_IDS.where(E.id.in_(bindparam("ids", expanding=True)))
_CHANGE = update(evaluations).where(E.number == bindparam("wanted"))


class Answer(NamedTuple):
    evaluation_id: str
    holder: str
    attempt: int | None
    outcome: Judgement | Failure


def answer_each(tx: Transaction, answers: Sequence[Answer], *, has_gpus: bool = False) -> list[bool]:
    """For each, whether it came from the holder of the job. No other changes anything."""
    rows, taken, judged = _awaited(tx, [answer.evaluation_id for answer in answers]), [], []
    used_s: dict[int | None, float] = defaultdict(float)
    codes = []
    for evaluation_id, holder, attempt, outcome in answers:
        row = rows.get(evaluation_id)
        taken.append(row is not None and _is_held(row, holder, attempt))
        if row is None or not taken[-1]:
            continue
        del rows[evaluation_id]
        if has_gpus and _wants_a_gpu(row, outcome):
            tx.log("It needs a GPU.", row.submission_id, row.id)
            jobs.requeue(tx, row.id, line=line_of(row.line)._replace(hardware=ANY_GPU).text)
        elif isinstance(outcome, Failure):
            _retry(tx, row, "handed_back" if outcome.handed_back else "failed", outcome.reason)
        elif overturned.repeats_overturned(tx.db, outcome):
            _retry(tx, row, "handed_back", "its worker repeated a result that has been overturned")
        else:
            used_s[account_of(row.line).key] += outcome.device_s
            judged.append((row, outcome.result))
            codes.append({"wanted": row.number, **outcome.model_dump(include=_OF_THE_CODE)})
    for key, seconds in used_s.items():
        quotas.charge(tx.db, key, seconds)
    if codes:
        tx.db.execute(_CHANGE, codes)
    _finish_each(tx, judged)
    return taken


def finish(tx: Transaction, evaluation_id: str, result: Result) -> bool:
    """With a verdict of the service's own. False if it has one already."""
    _finish_each(tx, found := [(row, result) for row in _awaited(tx, [evaluation_id]).values()])
    return bool(found)


def take_back(tx: Transaction, lease_s: float) -> None:
    """The jobs whose lease has ended. A worker that lives on without renewing one never received it."""
    for lease in leases.expired(tx.db):
        is_alive = lease.seen_at and lease.seen_at > lease.lease_until - timedelta(seconds=lease_s / 2)
        for row in _awaited(tx, [lease.id]).values():
            if is_alive:
                _retry(tx, row, "handed_back", "it did not reach its worker")
            else:
                _retry(tx, row, "lost", "its worker fell silent")


def _awaited(tx: Transaction, evaluation_ids: Sequence[str]) -> dict[str, AnyRow]:
    rows = tx.db.execute(_BY_IDS, {"ids": list(filter(is_id, evaluation_ids))})
    return {row.id: row for row in rows if not Status(row.status).is_final}


def _is_held(row: AnyRow, holder: str, attempt: int | None) -> bool:
    return (row.status, row.holder) == (Status.RUNNING, holder) and attempt in (None, row.attempts)


def _wants_a_gpu(row: AnyRow, outcome: Result | Failure) -> bool:
    """Only running it shows whether a submission that named no hardware can do without one."""
    is_unsupported = isinstance(outcome, Result) and outcome.verdict is Verdict.UNSUPPORTED
    return is_unsupported and row.running_on == "cpu" and line_of(row.line).hardware is None


def _retry(
    tx: Transaction, row: AnyRow, cause: Literal["failed", "lost", "handed_back"], reason: str
) -> None:
    """Or end it as our fault. Its first lost worker does not count: any neighbour may be the cause."""
    failures, losses = row.failures + (cause == "failed"), row.losses + (cause == "lost")
    tx.log(f"Its attempt {row.attempts} failed.", row.submission_id, row.id, worker=row.holder, reason=reason)
    tx.retries.append(cause)
    if failures + max(losses - 1, 0) >= MAX_ATTEMPTS or row.attempts >= _MOST_HANDOUTS:
        _finish_each(tx, [(row, gave_up(reason, row.attempts))])
    else:
        jobs.requeue(tx, row.id, failures=failures, losses=losses)


def _finish_each(tx: Transaction, judged: Sequence[tuple[AnyRow, Result]]) -> None:
    """Most results change no board, and those are written together."""
    plain = []
    for row, given in judged:
        result = given if row.competes else given.model_copy(update={"ranked": False})
        tx.topics.add(row.id)
        tx.results.append(result)
        tx.log("Judged.", row.submission_id, row.id, verdict=result.verdict, purpose=row.purpose)
        if row.purpose == Purpose.FIRST and not _could_enter(tx, row, result):
            plain.append((row, result))
        else:
            _finish(tx, row, result)
    if plain:
        tx.db.execute(_CHANGE, [{"wanted": row.number, "counts": True, **_done(own)} for row, own in plain])
        store.end(tx, [(row, _shown(row.number, result)) for row, result in plain])


def _could_enter(tx: Transaction, row: AnyRow, result: Result) -> bool:
    board, interval = _board(row, result), result.speedup_interval()
    return bool(board and interval and standings.improves(tx.db, board, row.submitter, interval[0]))


def _finish(tx: Transaction, row: AnyRow, result: Result) -> None:
    _change(tx, row.number, **_done(result))
    if row.purpose == Purpose.FIRST:
        _after_first(tx, row, result)
    elif row.purpose == Purpose.CONFIRMATION:
        _after_confirmation(tx, row, result)
    elif row.purpose == Purpose.RESCORE:
        _change(tx, row.number, counts=result.verdict.judges_submission)
        diff.note(tx, row.number)
        overturned.overturn(tx.db, row.shown_evaluation)


def _done(result: Result) -> dict[str, object]:
    return {"status": Status.DONE, "finished_at": now(), "lease_until": None, **columns_of(result)}


def _shown(evaluation: int, result: Result) -> dict[str, object]:
    """The columns of a submission that shows it."""
    return {"status": Status.DONE, "evaluation": evaluation, **_outcome_of(result)}


def columns_of(result: Result) -> dict[str, object]:
    low, high = result.speedup_interval() or (None, None)
    return _outcome_of(result) | {
        "ranked": result.ranked,
        "low": low,
        "high": high,
        "time_us": result.time_us,
        "timing_verified": bool(result.timing_verified),
        "result": result.model_dump_json(),
    }


def _outcome_of(result: Result) -> dict[str, object]:
    """The columns of `schema.OUTCOME`."""
    return {name: getattr(result, name) for name in ("verdict", "problem_version", "score", "speedup")} | {
        "hardware": result.environment and result.environment.hardware,
        "evaluator": result.environment and result.environment.versions.get("evaluator"),
    }


def _after_first(tx: Transaction, row: AnyRow, result: Result) -> None:
    """A would-be leader stays `running`, so that the board is final by the time that it is `done`."""
    board = _board(row, result)
    if board and standings.would_lead(tx.db, board, standings.measured(tx.db, row.number)):
        jobs.measure_again(tx, row.number, Priority.CONFIRMATION)
        tx.db.execute(update(submissions).where(S.number == row.submission).values(status=Status.RUNNING))
    else:
        _conclude(tx, row, row.number, result)


def _after_confirmation(tx: Transaction, row: AnyRow, second: Result) -> None:
    """The worse of the two counts."""
    first = Result.model_validate_json(
        tx.db.execute(select(E.result).where(E.number == row.confirms)).scalar_one()
    )
    is_usable = second.verdict.judges_submission and _setting(second) == _setting(first)
    chosen, result = (
        (row.number, second) if is_usable and second.is_worse_than(first) else (row.confirms, first)
    )
    if chosen != row.confirms:
        overturned.overturn(tx.db, row.confirms)
    _change(tx, row.confirms, counts=False)
    _change(tx, chosen, counts=True, confirmed=is_usable)
    if row.submission_status != Status.DONE:
        if not is_usable:
            message = first.message[: MAX_MESSAGE_CHARS - len(_UNCONFIRMED)] + _UNCONFIRMED
            result = first.model_copy(update={"ranked": False, "message": message})
            _change(tx, chosen, **columns_of(result))
        _conclude(tx, row, chosen, result)
        return
    if row.rescore != LIVE:
        diff.note(tx, chosen)
    if row.priority != Priority.RESCORE:  # Otherwise its re-score is not published yet.
        standings.reconsider(tx, row.submission, row.submitter)


def _conclude(tx: Transaction, row: AnyRow, evaluation: int, result: Result) -> None:
    _change(tx, evaluation, counts=True)
    store.end(tx, [(row, _shown(evaluation, result))])
    if board := _board(row, result):
        standings.place(tx, board, standings.measured(tx.db, evaluation))


def _board(row: AnyRow, result: Result) -> Board | None:
    version, hardware = _setting(result)
    return (
        Board(row.problem, version, hardware)
        if result.ranked and row.problem and version and hardware
        else None
    )


def _setting(result: Result) -> tuple[str | None, str | None]:
    return result.problem_version, result.environment.hardware if result.environment else None


def _change(tx: Transaction, evaluation: int, **columns: object) -> None:
    tx.db.execute(_CHANGE, {"wanted": evaluation, **columns})
