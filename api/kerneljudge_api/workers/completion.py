"""Storing an evaluation's result, and its effects on the submission, the boards and any re-score.

A row here is one that `read_unfinished` returned: the evaluation, with some columns of its submission.
"""

from collections.abc import Sequence

from sqlalchemy import bindparam, select, update

from kerneljudge.models.evaluations import Priority, Purpose
from kerneljudge.models.results import MAX_MESSAGE_CHARS, Result
from kerneljudge.models.submissions import Status
from kerneljudge.models.worker_protocol import WorkerResult
from kerneljudge_api.boards import standings
from kerneljudge_api.boards.ranking import Board
from kerneljudge_api.db.schema import NO_RESCORE, evaluations, submissions
from kerneljudge_api.db.transactions import AnyRow, Transaction, is_id, now
from kerneljudge_api.queue import jobs
from kerneljudge_api.rescoring import diff
from kerneljudge_api.submissions import overturned, store

E, S = evaluations.c, submissions.c

_UNCONFIRMED_NOTE = " It is not ranked, since it could not be measured a second time. Send it again."
_CODE_FIELDS = {"code_is_source", "extracted_code"}
_SUBMISSION_COLUMNS = (
    S.evaluation.label("current_evaluation"),
    S.competes,
    S.submitter,
    S.batch,
    S.status.label("submission_status"),
    S.id.label("submission_id"),
)
_SELECT_BY_IDS = (
    select(evaluations, *_SUBMISSION_COLUMNS)
    .join_from(evaluations, submissions, S.number == E.submission)
    .where(E.id.in_(bindparam("ids", expanding=True)))
)
_UPDATE_EVALUATION = update(evaluations).where(E.number == bindparam("of"))


def read_unfinished(tx: Transaction, evaluation_ids: Sequence[str]) -> dict[str, AnyRow]:
    """Returns, by id, the rows of those evaluations that are queued or running."""
    rows = tx.db.execute(_SELECT_BY_IDS, {"ids": list(filter(is_id, evaluation_ids))})
    return {row.id: row for row in rows if not Status(row.status).is_final}


def store_judged_code(tx: Transaction, judged: Sequence[tuple[AnyRow, WorkerResult]]) -> None:
    """Stores the code that each evaluation judged."""
    changes = [
        {"of": row.number, **worker_result.model_dump(include=_CODE_FIELDS)} for row, worker_result in judged
    ]
    if changes:
        tx.db.execute(_UPDATE_EVALUATION, changes)


def store_results(tx: Transaction, judged: Sequence[tuple[AnyRow, Result]]) -> None:
    """Finishes each evaluation with its result. Most results change no board, and are written together."""
    unplaced = []
    for row, reported in judged:
        result = _decide_ranked(row, reported)
        tx.topics.add(row.id)
        tx.results.append(result)
        tx.log("Judged.", row.submission_id, row.id, verdict=result.verdict, purpose=row.purpose)
        if row.purpose == Purpose.FIRST and not _is_personal_best(tx, row, result):
            unplaced.append((row, result))
        else:
            _store_result(tx, row, result)
    if unplaced:
        changes = [{"of": row.number, "counts": True, **_done_columns(result)} for row, result in unplaced]
        tx.db.execute(_UPDATE_EVALUATION, changes)
        store.finish(tx, [(row, _submission_columns(row.number, result)) for row, result in unplaced])


def result_columns(result: Result) -> dict[str, object]:
    """Returns the columns of `evaluations` that hold a result."""
    low, high = result.speedup_interval() or (None, None)
    return _outcome_columns(result) | {
        "ranked": result.ranked,
        "low": low,
        "high": high,
        "time_us": result.time_us,
        "timing_verified": bool(result.timing_verified),
        "result": result.model_dump_json(),
    }


def _decide_ranked(row: AnyRow, result: Result, *, confirmation_failed: bool = False) -> Result:
    """Returns the result as it is to be stored. This is the only place where the API changes `ranked`.

    The worker says whether a result is eligible for a board. The API withdraws that if the submission does
    not compete, or if it would lead but its second measurement gave no usable result.
    """
    if not result.ranked or (row.competes and not confirmation_failed):
        return result
    note = _UNCONFIRMED_NOTE if confirmation_failed else ""
    message = result.message[: MAX_MESSAGE_CHARS - len(note)] + note
    return Result.model_validate(dict(result) | {"ranked": False, "message": message})


def _is_personal_best(tx: Transaction, row: AnyRow, result: Result) -> bool:
    """Whether the result would become its submitter's entry on a board."""
    board, interval = _board_of(row, result), result.speedup_interval()
    return bool(board and interval and standings.improves(tx.db, board, row.submitter, interval[0]))


def _store_result(tx: Transaction, row: AnyRow, result: Result) -> None:
    """Stores one result, and does what its purpose calls for. A replay calls for nothing more."""
    _update(tx, row.number, **_done_columns(result))
    if row.purpose == Purpose.FIRST:
        _after_first(tx, row, result)
    elif row.purpose == Purpose.CONFIRMATION:
        _after_confirmation(tx, row, result)
    elif row.purpose == Purpose.RESCORE:
        _update(tx, row.number, counts=result.verdict.judges_submission)
        diff.record_change(tx, row.number)
        overturned.overturn(tx.db, row.current_evaluation)


def _after_first(tx: Transaction, row: AnyRow, result: Result) -> None:
    """Finishes the submission, unless it would lead its board, in which case it is measured again.

    It then stays `running`, so that the board is final by the time that it is `done`.
    """
    board = _board_of(row, result)
    if board and standings.would_lead(tx.db, board, standings.of_evaluation(tx.db, row.number)):
        jobs.measure_again(tx, row.number, Priority.CONFIRMATION)
        tx.db.execute(update(submissions).where(S.number == row.submission).values(status=Status.RUNNING))
    else:
        _finish_submission(tx, row, row.number, result)


def _after_confirmation(tx: Transaction, row: AnyRow, second: Result) -> None:
    """Makes the worse of the two measurements the one that counts."""
    first_json = tx.db.execute(select(E.result).where(E.number == row.confirms)).scalar_one()
    first = Result.model_validate_json(first_json)
    is_usable = second.verdict.judges_submission and _conditions(second) == _conditions(first)
    if is_usable and second.is_worse_than(first):
        chosen, result = row.number, second
        overturned.overturn(tx.db, row.confirms)
    else:
        chosen, result = row.confirms, first
    _update(tx, row.confirms, counts=False)
    _update(tx, chosen, counts=True, confirmed=is_usable)
    if row.submission_status != Status.DONE:
        if not is_usable:
            result = _decide_ranked(row, first, confirmation_failed=True)
            _update(tx, chosen, **result_columns(result))
        _finish_submission(tx, row, chosen, result)
        return
    if row.rescore != NO_RESCORE:
        diff.record_change(tx, chosen)
    if row.priority != Priority.RESCORE:  # Otherwise its re-score is not published yet.
        standings.refresh_submission(tx, row.submission, row.submitter)


def _finish_submission(tx: Transaction, row: AnyRow, evaluation: int, result: Result) -> None:
    """Marks the submission as done, with that evaluation as its current one, and updates its board."""
    _update(tx, evaluation, counts=True)
    store.finish(tx, [(row, _submission_columns(evaluation, result))])
    if board := _board_of(row, result):
        standings.enter_if_best(tx, board, standings.of_evaluation(tx.db, evaluation))


def _board_of(row: AnyRow, result: Result) -> Board | None:
    """Returns the board on which the result competes, if any."""
    version, hardware = _conditions(result)
    if result.ranked and row.problem and version and hardware:
        return Board(row.problem, version, hardware)
    return None


def _conditions(result: Result) -> tuple[str | None, str | None]:
    """Returns the problem version and the hardware with which the result was measured."""
    return result.problem_version, result.environment.hardware if result.environment else None


def _done_columns(result: Result) -> dict[str, object]:
    """Returns the columns of an evaluation that has just finished with this result."""
    return {"status": Status.DONE, "finished_at": now(), "lease_until": None, **result_columns(result)}


def _submission_columns(evaluation: int, result: Result) -> dict[str, object]:
    """Returns the columns of a submission that is done, with this as its current evaluation."""
    return {"status": Status.DONE, "evaluation": evaluation, **_outcome_columns(result)}


def _outcome_columns(result: Result) -> dict[str, object]:
    """Returns the values of `schema.OUTCOME_COLUMNS`."""
    return {name: getattr(result, name) for name in ("verdict", "problem_version", "score", "speedup")} | {
        "hardware": result.environment and result.environment.hardware,
        "evaluator": result.environment and result.environment.versions.get("evaluator"),
    }


def _update(tx: Transaction, evaluation: int, **columns: object) -> None:
    tx.db.execute(_UPDATE_EVALUATION, {"of": evaluation, **columns})
