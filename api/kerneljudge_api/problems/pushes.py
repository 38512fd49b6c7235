"""A maintainer's changes to problems: adding, replacing, drafting, scheduling and retiring them."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import func, select

from kerneljudge.errors import KernelJudgeError
from kerneljudge.models.problems import ProblemUpdate, PushedProblem
from kerneljudge.models.submissions import Status
from kerneljudge_api.boards import changes
from kerneljudge_api.db.schema import submissions
from kerneljudge_api.db.transactions import AnyRow, Transaction
from kerneljudge_api.exceptions import Conflict, Invalid
from kerneljudge_api.problems import lookup, store
from kerneljudge_problems.catalogue import check_name
from kerneljudge_problems.parser import InvalidProblem, ProblemFile, read_problem

S = submissions.c

_Times = dict[str, datetime | None]


class Push(NamedTuple):
    """A change to one problem, with its text parsed if it has one."""

    name: str
    update: ProblemUpdate
    problem: ProblemFile | None


def prepare(name: str, update: ProblemUpdate) -> Push:
    """Checks the name and parses the text, which is too slow to do in a write. Raises `Invalid`."""
    try:
        check_name(name, repr(name[:200]))
        return Push(name, update, None if update.source is None else read_problem(update.source, name))
    except InvalidProblem as error:
        raise Invalid(str(error)) from None


def apply_all(tx: Transaction, pushes: Sequence[Push]) -> list[PushedProblem | KernelJudgeError]:
    """Carries out each change, and returns its outcome, or the error that stopped it before any write."""
    outcomes: list[PushedProblem | KernelJudgeError] = []
    for push in pushes:
        try:
            outcomes.append(_apply(tx, push))
        except KernelJudgeError as error:
            outcomes.append(error)
    done = [outcome for outcome in outcomes if isinstance(outcome, PushedProblem)]
    store.announce(tx, [outcome.name for outcome in done if outcome.outcome != "unchanged"])
    return outcomes


def retire(tx: Transaction, name: str, *, only_draft: bool) -> None:
    """Retires a problem, or discards its draft. Repeating it does nothing."""
    row = lookup.find(tx.db, name) or lookup.get(tx.db, name, is_maintainer=True)
    if only_draft and row.draft_version:
        store.set_columns(tx, row, draft_version=None)
        tx.log_action("discard_draft", name, row.draft_version)
    elif not only_draft and lookup.default_version(row):
        store.retire(tx, row, is_pushed=True)
        tx.log_action("retire_problem", name, lookup.default_version(row))
    store.announce(tx, [name])


def _apply(tx: Transaction, push: Push) -> PushedProblem:
    name, update, problem = push
    row = lookup.find(tx.db, name)
    if problem is None:
        row = row if row and update.version else lookup.get(tx.db, name, is_maintainer=True)
        problem = (
            lookup.get_version(tx.db, row, update.version, is_maintainer=True) if update.version else None
        )
    times = _new_times(tx, row, update)
    row = row or store.create(tx, name)
    outcome = "unchanged" if problem is None else _set_text(tx, row, problem, update)
    if times:
        _reschedule(tx, row, times, update.reason)
        outcome = "rescheduled" if outcome == "unchanged" else outcome
    version = problem.version if problem else lookup.default_version(row)
    if outcome != "unchanged":
        detail = [f"{outcome}: {version}", *(f"{key} {time or 'none'}" for key, time in times.items())]
        tx.log_action("put_problem", name, ", ".join(detail))
    return PushedProblem.model_validate({"name": name, "outcome": outcome, "version": version})


def _set_text(tx: Transaction, row: AnyRow, problem: ProblemFile, update: ProblemUpdate) -> str:
    """Makes the text the problem's draft or its current version, and returns the outcome."""
    if problem.version in (row.version, row.draft_version if update.draft else None):
        return "unchanged"
    store.add_version(tx, row, problem, update.reason)
    if update.draft:
        # A name that has only a draft must not be released by a file that appears under it.
        alone = {} if row.version else {"is_pushed": True, **store.described(problem)}
        store.set_columns(tx, row, draft_version=problem.version, **alone)
        return "drafted"
    store.make_current(tx, row, problem, is_pushed=problem.version != store.file_version(row.files))
    return "replaced" if row.version else "added"


def _new_times(tx: Transaction, row: AnyRow | None, update: ProblemUpdate) -> _Times:
    """Returns the times that the update changes. Raises if the problem cannot have them."""
    old: _Times = {key: getattr(row, key, None) for key in ("opens_at", "closes_at")}
    new = old | update.model_dump(include=set(old), exclude_unset=True)
    changed = {key: time for key, time in new.items() if time != old[key]}
    if new["opens_at"] and new["closes_at"] and new["closes_at"] <= new["opens_at"]:
        raise Invalid("A problem must open before it closes.")
    if row is None or not changed:
        return changed
    if update.draft and row.version:
        raise Conflict(f"A draft cannot change the times of {row.name!r}, which has a current version.")
    if deadline := changed.get("closes_at"):
        ranked = (S.problem == row.name) & S.competes & (S.status != Status.CANCELLED)
        latest = tx.db.scalar(select(func.max(S.created_at)).where(ranked, S.created_at >= deadline))
        if latest is not None:
            raise Conflict(
                f"A submission to {row.name!r} was accepted for ranking at {latest:%Y-%m-%d %H:%M:%S} UTC, "
                "so the deadline must be later than that."
            )
    return changed


def _reschedule(tx: Transaction, row: AnyRow, times: _Times, reason: str | None) -> None:
    store.set_columns(tx, row, **times)
    if "closes_at" in times and lookup.is_public(row):
        deadline = times["closes_at"]
        what = f"The deadline is {deadline:%Y-%m-%d %H:%M:%S} UTC." if deadline else "There is no deadline."
        changes.add(tx, row.name, "rescheduled", f"{what} {reason or ''}".strip())
