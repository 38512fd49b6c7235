"""The edits of problems that belong to a re-score: finding them, applying them, and undoing them.

Only a re-score that asks for edited problems has any: one with `problem`, `outdated` or `everything`.
"""

from collections.abc import Collection
from dataclasses import replace

from sqlalchemy import Connection, select, update

from kerneljudge.models.base import Model
from kerneljudge.models.rescores import RescoreRequest, RescoreStatus, VersionChange
from kerneljudge.settings import Settings
from kerneljudge_api.db.schema import problem_texts, problems, rescores, shown
from kerneljudge_api.db.transactions import AnyRow, Transaction, in_chunks
from kerneljudge_api.exceptions import Conflict
from kerneljudge_api.problems import files, lookup, store
from kerneljudge_api.problems.files import FileReading
from kerneljudge_problems.parser import InvalidProblem

P, R = problems.c, rescores.c


class RescoreEdits(Model):
    """A re-score's edits, as stored in `rescores.edits`."""

    versions: list[VersionChange] = []
    ignored_files: list[str] = []

    @classmethod
    def of(cls, row: AnyRow) -> "RescoreEdits":
        return cls.model_validate_json(row.edits or "{}")


def read_edited_files(db: Connection, settings: Settings, request: RescoreRequest) -> list[FileReading]:
    """Returns the edited or broken files that the request may be about. Raises if it names a broken one."""
    if request.problem is not None:
        lookup.get(db, request.problem, is_maintainer=True)
    elif not (request.outdated or request.everything):
        return []
    readings = []
    for reading in files.read_folders(db, settings, request.problem):
        row = lookup.find(db, reading.name)
        if row is None or row.version is None:
            continue
        if row.is_pushed or (row.draft_version and not request.problem):
            if reading.edited and reading.files != row.files:
                fault = f"The file of {row.name} has changed, but a maintainer's push overrides it."
                readings.append(replace(reading, edited=None, fault=fault))
        elif reading.fault and request.problem:
            raise InvalidProblem(reading.fault)
        else:
            readings.append(reading)
    return readings


def plan(
    db: Connection, request: RescoreRequest, readings: list[FileReading], selected: Collection[str | None]
) -> RescoreEdits:
    """Returns the edits of the re-score's own problems: the one it names, or those of `selected` submissions.

    An edit is a changed file, or a current version whose boards have not replaced an earlier one's yet.
    """
    own, taken = {request.problem} if request.problem else set(selected), _edited_by_open_rescores(db)
    changes = {}
    if request.problem or request.outdated:
        for name, before, after in db.execute(
            select(P.name, shown.c.version, P.version)
            .join_from(problems, shown, shown.c.problem == P.name)
            .join(problem_texts, problem_texts.c.version == shown.c.version)
            .where(shown.c.version != P.version)
        ):
            if name in own and name not in taken:
                changes[name] = VersionChange(problem=name, before=before, after=after)
    for reading in readings:
        if reading.name in own and reading.edited:
            if reading.name in taken:
                raise Conflict(
                    f"The re-score {taken[reading.name]} is of an earlier edit of {reading.name!r}. "
                    "Publish or cancel that first."
                )
            before = lookup.get(db, reading.name, is_maintainer=True).version
            if before != (after := reading.edited.version):
                changes[reading.name] = VersionChange(problem=reading.name, before=before, after=after)
    faults = [reading.fault for reading in readings if reading.fault]
    return RescoreEdits(versions=list(changes.values()), ignored_files=faults)


def apply(
    tx: Transaction, rescore: AnyRow, readings: list[FileReading], selected: Collection[str | None]
) -> None:
    """Makes the re-score's edited files current. The old boards are shown until the re-score ends."""
    request = RescoreRequest.model_validate_json(rescore.request)
    edits = plan(tx.db, request, readings, selected)
    tx.db.execute(update(rescores).where(R.number == rescore.number).values(edits=edits.model_dump_json()))
    edited = {change.problem for change in edits.versions}
    for reading in readings:
        if reading.edited and reading.name in edited:
            files.make_current(
                tx, lookup.get(tx.db, reading.name, is_maintainer=True), reading, request.reason
            )
    is_outdated = shown.c.version != select(P.version).where(P.name == shown.c.problem).scalar_subquery()
    hold = update(shown).where(is_outdated, shown.c.held_by.is_(None)).values(held_by=rescore.number)
    for chunk in in_chunks([name for name in {*selected, *edited} if name]):
        tx.db.execute(hold.where(shown.c.problem.in_(chunk)))
    store.announce(tx, edited)


def undo(tx: Transaction, rescore: AnyRow) -> None:
    """Restores the version that each edited problem had before, unless it has been changed again since."""
    restored = []
    for change in RescoreEdits.of(rescore).versions:
        row = lookup.find(tx.db, change.problem)
        if row is not None and row.version == change.after:
            is_pushed = row.is_pushed and change.before != store.file_version(row.files)
            store.make_current(tx, row, lookup.parsed(tx.db, row.name, change.before), is_pushed=is_pushed)
            restored.append(row.name)
    store.announce(tx, restored)


def _edited_by_open_rescores(db: Connection) -> dict[str, str]:
    """Returns, by problem, the id of the unfinished re-score to which an edit of it belongs."""
    rows = db.execute(select(rescores).where(R.status.in_([RescoreStatus.RUNNING, RescoreStatus.REVIEW])))
    return {change.problem: row.id for row in rows for change in RescoreEdits.of(row).versions}
