"""The report of how each submission's result in a re-score differs from its earlier one."""

import json
import math

from sqlalchemy import Connection, func, select, update

from kerneljudge.models.rescores import Change, ChangeKind, Outcome
from kerneljudge_api.boards.ranking import MAX_UNCERTAINTY
from kerneljudge_api.db.schema import evaluations, rescore_items, submissions
from kerneljudge_api.db.transactions import AnyRow, Transaction

E, S, Item = evaluations.c, submissions.c, rescore_items.c


def record_change(tx: Transaction, evaluation: int) -> None:
    """Records the evaluation as its submission's new result in its re-score, and classifies the change."""
    after = _evaluation(tx.db, evaluation)
    is_item = (Item.rescore == after.rescore) & (Item.submission == after.submission)
    before = _evaluation(tx.db, tx.db.execute(select(Item.before).where(is_item)).scalar_one())
    tx.db.execute(
        update(rescore_items).where(is_item).values(after=evaluation, kind=_classify(before, after))
    )


def counts(db: Connection, rescore: int) -> dict[ChangeKind, int]:
    """Returns how many of the re-score's finished submissions had each kind of change."""
    query = select(Item.kind, func.count()).where(Item.rescore == rescore).group_by(Item.kind)
    found = dict(db.execute(query).all())
    return {kind: found[kind] for kind in ChangeKind if kind in found}


def page(db: Connection, rescore: int, sizes: dict[ChangeKind, int], offset: int, limit: int) -> list[Change]:
    """Returns a page of the changes, grouped by kind in the order of `sizes`, which `counts` gives."""
    query = select(rescore_items, S.id, S.problem, S.submitter).join(submissions, S.number == Item.submission)
    rows: list[AnyRow] = []
    for kind, size in sizes.items():
        if kind is not ChangeKind.SAME and offset < size and len(rows) < limit:
            of_kind = query.where(Item.rescore == rescore, Item.kind == kind).order_by(Item.submission)
            rows += db.execute(of_kind.offset(offset).limit(limit - len(rows)))
        offset = max(offset - size, 0)
    return [_as_change(db, row) for row in rows]


def _classify(before: AnyRow, after: AnyRow) -> ChangeKind:
    """Classifies the difference between two evaluations. Measurement noise is not a change."""
    if not after.counts:
        return ChangeKind.KEPT
    if before.verdict != after.verdict:
        return ChangeKind.VERDICT
    if before.ranked != after.ranked:
        return ChangeKind.RANKED
    if before.speedup is None or after.speedup is None:
        return ChangeKind.SAME
    is_apart = after.low > before.high or after.high < before.low
    uncertainty = max(MAX_UNCERTAINTY, before.high / before.low * after.high / after.low - 1)
    is_new_rule = before.problem_version != after.problem_version and not math.isclose(
        before.score, after.score, rel_tol=uncertainty
    )
    return ChangeKind.SCORE if is_apart or is_new_rule else ChangeKind.SAME


def _as_change(db: Connection, item: AnyRow) -> Change:
    before, after = _evaluation(db, item.before), _evaluation(db, item.after)
    return Change(
        submission_id=item.id,
        problem=item.problem,
        submitter=item.submitter,
        kind=item.kind,
        before=Outcome(evaluation_id=before.id, **before._asdict()),
        after=Outcome(evaluation_id=after.id, **after._asdict()),
        reason=json.loads(after.result)["message"],
    )


def _evaluation(db: Connection, number: int) -> AnyRow:
    return db.execute(select(evaluations).where(E.number == number)).one()
