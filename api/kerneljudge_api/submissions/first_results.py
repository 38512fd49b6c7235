"""Finishing a submission with the result of its first evaluation, whether it was judged or is a repeat.

A row here is one of `SELECT_JOBS`: the evaluation, with some columns of its submission.
"""

from collections.abc import Mapping

from pydantic import TypeAdapter
from sqlalchemy import bindparam, select, update

from kerneljudge.models.evaluations import Priority
from kerneljudge.models.results import MAX_MESSAGE_CHARS, Result
from kerneljudge.models.submissions import Status
from kerneljudge_api.boards import standings
from kerneljudge_api.boards.ranking import Board
from kerneljudge_api.db.bulk_update import update_rows
from kerneljudge_api.db.membership import is_among
from kerneljudge_api.db.schema import evaluations, submissions
from kerneljudge_api.db.transactions import AnyRow, Transaction, now
from kerneljudge_api.queue import jobs
from kerneljudge_api.submissions import store
from kerneljudge_api.submissions.same_code import IS_COVERED, is_disqualified

E, S = evaluations.c, submissions.c

_JOB_COLUMNS = (
    "number id created_at submission problem purpose rescore confirms priority status attempts "
    "wanted_version line holder running_on failures losses digest fingerprint"
)
SELECT_JOBS = select(
    *(E[name] for name in _JOB_COLUMNS.split()),
    S.evaluation.label("current_evaluation"),
    S.competes,
    S.submitter,
    S.batch,
    S.status.label("submission_status"),
    S.id.label("submission_id"),
    IS_COVERED.label("is_covered"),
).join_from(evaluations, submissions, S.number == E.submission)
LOCK_JOBS_BY_IDS = SELECT_JOBS.where(is_among(E.id, "ids"))
LOCK_JOBS_BY_IDS = LOCK_JOBS_BY_IDS.order_by(E.number).with_for_update(of=evaluations, key_share=True)
_UPDATE_EVALUATION = update(evaluations).where(E.number == bindparam("of"))
_RESULT_JSON = TypeAdapter(Result).dump_json  # It leaves out what a `WorkerResult` adds, such as the code.
_UNCONFIRMED_NOTE = " It is not ranked, since it could not be measured a second time. Send it again."


class FirstResults:
    """Stores first evaluations' results within one transaction.

    Most results change no board, so they are kept until `flush` and then written together. The caller must
    have locked the boards.
    """

    def __init__(self, tx: Transaction) -> None:
        self._tx = tx
        self._unplaced: list[tuple[AnyRow, Result, Mapping[str, object]]] = []
        self._bars: dict[tuple[Board, str], float] = {}

    def is_personal_best(self, row: AnyRow, result: Result) -> bool:
        """Whether the result would become its submitter's entry on a board."""
        if not (board := board_of(row, result)) or not (interval := result.speedup_interval()):
            return False
        if (board, row.submitter) not in self._bars:
            self._bars[board, row.submitter] = standings.bar_of(self._tx.db, board, row.submitter)
        return interval[0] > self._bars[board, row.submitter] and not is_disqualified(
            self._tx.db, row.submission
        )

    def add(self, row: AnyRow, result: Result, columns: Mapping[str, object]) -> bool:
        """Finishes the submission, unless it would lead its board. Returns whether it is measured again.

        It then stays `running`, so that the board is final by the time that it is `done`. `columns` are
        more columns of the evaluation to set, and must have the same names in each call.
        """
        tx, board = self._tx, board_of(row, result)
        announce(tx, row, result)
        if not board or not self.is_personal_best(row, result):
            self._unplaced.append((row, result, columns))
            return False
        update_evaluation(tx, row.number, **done_columns(result), **columns)
        if standings.would_lead(tx.db, board, standings.of_evaluation(tx.db, row.number)):
            jobs.measure_again(tx, row.number, Priority.CONFIRMATION)
            tx.db.execute(update(submissions).where(S.number == row.submission).values(status=Status.RUNNING))
            return True
        finish_submission(tx, row, row.number, result)
        del self._bars[board, row.submitter]
        return False

    def flush(self) -> None:
        """Writes the results that change no board."""
        unplaced, self._unplaced = self._unplaced, []
        if unplaced:
            changes = [{"number": row.number, **result_columns(one), **more} for row, one, more in unplaced]
            update_rows(
                self._tx.db, evaluations, changes, counts=True, status=Status.DONE.value, finished_at=now()
            )
            store.finish(self._tx, [(row, _submission_columns(row.number, one)) for row, one, _ in unplaced])


def decide_ranked(row: AnyRow, result: Result, *, confirmation_failed: bool = False) -> Result:
    """Returns the result as it is to be stored. This is the only place where the API withdraws `ranked`.

    The worker says whether a result is eligible for a board. The API withdraws that if the submission does
    not compete, or if it would lead but its second measurement gave no usable result.
    """
    if not result.ranked or (row.competes and not confirmation_failed):
        return result
    note = _UNCONFIRMED_NOTE if confirmation_failed else ""
    message = result.message[: MAX_MESSAGE_CHARS - len(note)] + note
    return Result.model_validate(dict(result) | {"ranked": False, "message": message})


def announce(tx: Transaction, row: AnyRow, result: Result) -> None:
    """Tells the long polls, the metrics and the log of an evaluation's result, after the commit."""
    tx.topics.add(row.id)
    tx.results.append(result)
    tx.log("Judged.", row.submission_id, row.id, verdict=result.verdict, purpose=row.purpose)


def finish_submission(tx: Transaction, row: AnyRow, evaluation: int, result: Result) -> None:
    """Marks the submission as done, with that evaluation as its current one, and updates its board."""
    update_evaluation(tx, evaluation, counts=True)
    store.finish(tx, [(row, _submission_columns(evaluation, result))])
    if (board := board_of(row, result)) and not is_disqualified(tx.db, row.submission):
        standings.enter_if_best(tx, board, standings.of_evaluation(tx.db, evaluation))


def board_of(row: AnyRow, result: Result) -> Board | None:
    """Returns the board on which the result competes, if any."""
    version, hardware = conditions(result)
    if result.ranked and row.problem and version and hardware:
        return Board(row.problem, version, hardware)
    return None


def conditions(result: Result) -> tuple[str | None, str | None]:
    """Returns the problem version and the hardware with which the result was measured."""
    return result.problem_version, result.environment.hardware if result.environment else None


def result_columns(result: Result) -> dict[str, object]:
    """Returns the columns of `evaluations` that hold a result."""
    low, high = result.speedup_interval() or (None, None)
    return _outcome_columns(result) | {
        "ranked": result.ranked,
        "low": low,
        "high": high,
        "time_us": result.time_us,
        "timing_verified": bool(result.timing_verified),
        "result": _RESULT_JSON(result).decode(),
    }


def done_columns(result: Result) -> dict[str, object]:
    """Returns the columns of an evaluation that has just finished with this result."""
    return {"status": Status.DONE, "finished_at": now(), **result_columns(result)}


def update_evaluation(tx: Transaction, evaluation: int, **columns: object) -> None:
    tx.db.execute(_UPDATE_EVALUATION, {"of": evaluation, **columns})


def _submission_columns(evaluation: int, result: Result) -> dict[str, object]:
    """Returns the columns of a submission that is done, with this as its current evaluation."""
    return {"status": Status.DONE, "evaluation": evaluation, **_outcome_columns(result)}


def _outcome_columns(result: Result) -> dict[str, object]:
    """Returns the values of `schema.OUTCOME_COLUMNS`."""
    return {name: getattr(result, name) for name in ("verdict", "problem_version", "score", "speedup")} | {
        "hardware": result.environment and result.environment.hardware,
        "evaluator": result.environment and result.environment.versions.get("evaluator"),
    }
