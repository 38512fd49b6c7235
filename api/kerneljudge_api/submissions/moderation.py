"""What maintainers can do to a submission: disqualify it, reinstate it, or replay an evaluation of it."""

import hashlib

from sqlalchemy import ColumnElement, Connection, delete, insert, select

from kerneljudge.models.boards import BoardChangeKind
from kerneljudge.models.evaluations import Priority, Purpose, Reason
from kerneljudge.models.submissions import Status
from kerneljudge_api.boards import changes, standings
from kerneljudge_api.boards.ranking import Board
from kerneljudge_api.db.schema import disqualified_code, evaluations, submissions
from kerneljudge_api.db.transactions import Transaction, get_by_id, new_id
from kerneljudge_api.exceptions import Conflict
from kerneljudge_api.queue import jobs
from kerneljudge_api.submissions import result_cache, same_code

E, S, D = evaluations.c, submissions.c, disqualified_code.c


def add_ruling(tx: Transaction, submission_id: str, ruling: Reason, *, disqualifies: bool) -> None:
    """Disqualifies or reinstates a submission and, by default, all of its problem's with the same code.

    Their results are unchanged, and repeating a ruling does nothing.
    """
    row = get_by_id(tx.db, submissions, submission_id)
    if row.status != Status.DONE:
        raise Conflict(f"The submission is {row.status}. Only one that is done can be ruled on.")
    covered = S.number == row.number
    if not ruling.only_this and (digests := list({row.source_digest, row.code_digest} - {None})):
        has_same_code = S.source_digest.in_(digests) | S.code_digest.in_(digests)
        covered = (S.problem == row.problem) & has_same_code & (S.status != Status.CANCELLED)
        # The same code may have been disqualified as part of a model's reply, which has a digest of its own.
        of_replies = D.digest.in_(select(S.source_digest).where(covered))
        tx.db.execute(delete(disqualified_code).where(D.digest.in_(digests) | of_replies))
        if disqualifies:
            tx.db.execute(
                insert(disqualified_code), [{"digest": one, "reason": ruling.reason} for one in digests]
            )
    # A copy that has a ruling of its own keeps that reason.
    is_news = S.disqualified.is_(None) | ((S.number == row.number) & (S.disqualified != ruling.reason))
    affected = covered & (is_news if disqualifies else S.disqualified.is_not(None))
    rows = tx.db.execute(select(S.number, S.evaluation).where(affected)).all()
    on_boards = _entries_at_stake(tx.db, affected)
    same_code.set_ruling(tx, [one.number for one in rows], ruling.reason, disqualifies=disqualifies)
    for evaluation in filter(None, (one.evaluation for one in rows)) if disqualifies else ():
        result_cache.overturn(tx.db, evaluation)
    _update_boards(tx, on_boards, ruling.reason, disqualifies=disqualifies)
    if rows:
        tx.log_action("disqualify" if disqualifies else "reinstate", submission_id, ruling.reason)


def _entries_at_stake(db: Connection, condition: ColumnElement[bool]) -> dict[tuple[Board, str], str]:
    """Returns, for each board and submitter, the id of the first matching submission that is ranked there."""
    query = select(*(E[name] for name in Board._fields), S.submitter, S.id)
    query = query.join_from(submissions, evaluations, E.submission == S.number)
    rows = db.execute(query.where(condition, E.ranked, E.counts).order_by(S.number.desc()))
    return {(Board(*row[:3]), row.submitter): row.id for row in rows}


def _update_boards(
    tx: Transaction, at_stake: dict[tuple[Board, str], str], reason: str, *, disqualifies: bool
) -> None:
    for board, submitter in at_stake:
        standings.rebuild(tx, board, submitter)
    for board in {board for board, _ in at_stake}:
        standings.confirm_leaders(tx, board)
    by_submitter = {(board.problem, submitter): found for (board, submitter), found in at_stake.items()}
    for (problem, submitter), found in sorted(by_submitter.items()):
        kind: BoardChangeKind = "disqualified" if disqualifies else "reinstated"
        changes.add(tx, problem, kind, reason, submitter=submitter, submission_id=found)


def replay(tx: Transaction, evaluation_id: str, idempotency_key: str | None) -> str:
    """Queues an evaluation with the same seed, hardware and problem version, and returns its id.

    A replay never changes the submission's result or a board.
    """
    row = get_by_id(tx.db, evaluations, evaluation_id)
    if row.status != Status.DONE:
        raise Conflict(f"The evaluation is {row.status}. Only one that is done can be replayed.")
    if not row.seed:
        raise Conflict(
            "That result came from a worker's cache, and the evaluation that it repeats is not stored here. "
            "Re-score the submission, and replay that evaluation."
        )
    replay_id = hashlib.sha256(f"{row.id} {idempotency_key or new_id()}".encode()).hexdigest()[:24]
    if tx.db.scalar(select(E.number).where(E.id == replay_id)) is None:
        same = {"submission": row.submission, "problem": row.problem, "seed": row.seed}
        wanted = {
            "wanted_hardware": row.hardware or row.wanted_hardware,
            "wanted_version": row.problem_version or row.wanted_version,
        }
        jobs.enqueue(tx, Purpose.REPLAY, Priority.LIVE, [{"id": replay_id, **same, **wanted}])
        tx.log_action("replay", evaluation_id, f"as {replay_id}")
    return replay_id
