"""Storing an evaluation's result, and its effects on the submission, the boards and any re-score.

A row here is one that `lock_unfinished` returned: the evaluation, with some columns of its submission.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import select

from kerneljudge.models.evaluations import Priority, Purpose
from kerneljudge.models.results import Result
from kerneljudge.models.submissions import Status
from kerneljudge.models.worker_protocol import WorkerResult
from kerneljudge_api.boards import standings
from kerneljudge_api.db.schema import NO_RESCORE, evaluations
from kerneljudge_api.db.text_store import store_texts
from kerneljudge_api.db.transactions import AnyRow, Transaction, is_id
from kerneljudge_api.rescoring import diff
from kerneljudge_api.submissions import first_results, repeats, result_cache, same_code
from kerneljudge_api.submissions.first_results import conditions, decide_ranked, update_evaluation

E = evaluations.c


def lock_unfinished(tx: Transaction, evaluation_ids: Sequence[str]) -> dict[str, AnyRow]:
    """Locks the evaluations, and returns by id the rows of those that are neither done nor cancelled."""
    rows = tx.db.execute(first_results.LOCK_JOBS_BY_IDS, {"ids": list(filter(is_id, evaluation_ids))})
    return {row.id: row for row in rows if row.status not in (Status.DONE, Status.CANCELLED)}


def store_worker_results(tx: Transaction, judged: Sequence[tuple[AnyRow, WorkerResult]]) -> None:
    """Like `store_results`, and also stores the code that was judged, and what a repeat of it needs."""
    if not judged:
        return
    code = store_texts(tx.db, (one.extracted_code for _, one in judged if one.extracted_code is not None))
    columns = {
        row.number: {"digest": result_cache.digest_of_judged(tx.db, row), "is_rankable": result.ranked}
        | {"code_is_source": result.code_is_source}
        | {"code": None if result.extracted_code is None else code[result.extracted_code]}
        for row, result in judged
    }
    same_code.record_extracted(tx, [(row, result.extracted_code) for row, result in judged])
    store_results(tx, judged, columns)


def store_results(
    tx: Transaction,
    judged: Sequence[tuple[AnyRow, Result]],
    columns: Mapping[int, Mapping[str, Any]] | None = None,
) -> None:
    """Finishes each evaluation with its result, and then the equal submissions that it answers.

    `columns` has more columns to set, by the evaluation's number.
    """
    standings.lock_boards(tx, {row.problem for row, one in judged if one.ranked or row.confirms})
    has_code = {number for number, more in (columns or {}).items() if more["code"] is not None}
    may_be_covered = [row for row, _ in judged if row.is_covered or row.number in has_code]
    same_code.disqualify_covered(
        tx, [row.submission for row in may_be_covered if row.purpose == Purpose.FIRST]
    )
    firsts = first_results.FirstResults(tx)
    for row, reported in judged:
        if row.purpose == Purpose.FIRST:
            firsts.add(row, decide_ranked(row, reported), columns[row.number] if columns else {})
    firsts.flush()
    for row, reported in judged:
        if row.purpose != Purpose.FIRST:
            _store_later_result(tx, row, decide_ranked(row, reported), columns[row.number] if columns else {})
    repeats.after_results(tx, judged)


def _store_later_result(tx: Transaction, row: AnyRow, result: Result, columns: Mapping[str, Any]) -> None:
    """Stores one result, and does what its purpose calls for. A replay calls for nothing more."""
    first_results.announce(tx, row, result)
    counts = row.purpose == Purpose.RESCORE and result.verdict.judges_submission
    update_evaluation(tx, row.number, counts=counts, **first_results.done_columns(result), **columns)
    if row.purpose == Purpose.CONFIRMATION:
        _after_confirmation(tx, row, result)
    elif row.purpose == Purpose.RESCORE:
        diff.record_change(tx, row.number)
        result_cache.overturn(tx.db, row.current_evaluation)


def _after_confirmation(tx: Transaction, row: AnyRow, second: Result) -> None:
    """Makes the worse of the two measurements the one that counts."""
    first_json = tx.db.execute(select(E.result).where(E.number == row.confirms)).scalar_one()
    first = Result.model_validate_json(first_json)
    is_usable = second.verdict.judges_submission and conditions(second) == conditions(first)
    if is_usable and second.is_worse_than(first):
        chosen, result = row.number, second
        result_cache.overturn(tx.db, row.confirms)
    else:
        chosen, result = row.confirms, first
    update_evaluation(tx, row.confirms, counts=False)
    update_evaluation(tx, chosen, counts=True, confirmed=is_usable)
    if row.submission_status != Status.DONE:
        if not is_usable:  # Its message now asks for it to be sent again, and so must not be repeated.
            result = decide_ranked(row, first, confirmation_failed=True)
            update_evaluation(tx, chosen, is_overturned=True, **first_results.result_columns(result))
        first_results.finish_submission(tx, row, chosen, result)
        return
    if row.rescore != NO_RESCORE:
        diff.record_change(tx, chosen)
    if row.priority != Priority.RESCORE:  # Otherwise its re-score is not published yet.
        standings.refresh_submission(tx, row.submission, row.submitter)
