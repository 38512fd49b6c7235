"""Writing problems: storing a text, making a version current, and retiring a problem.

A row here is one of the `problems` table. Callers end their changes with `announce`.
"""

from collections.abc import Collection

from sqlalchemy import bindparam, insert, select, update

from kerneljudge_api.boards import changes, standings
from kerneljudge_api.db.schema import problem_texts, problem_versions, problems, state
from kerneljudge_api.db.transactions import AnyRow, Transaction, in_chunks, now
from kerneljudge_api.problems import lookup
from kerneljudge_problems.catalogue import FOLDER_KINDS
from kerneljudge_problems.parser import ProblemFile

P, V = problems.c, problem_versions.c

_INSERT_PROBLEM, _INSERT_TEXT = insert(problems).returning(problems), insert(problem_texts)
_UPDATE_PROBLEM = update(problems).where(P.name == bindparam("of"))
_HAS_TEXT = select(problem_texts.c.version).where(problem_texts.c.version == bindparam("hash"))
_IS_VERSION = (V.problem == bindparam("of")) & (V.version == bindparam("hash"))
_HAS_VERSION, _INSERT_VERSION = select(V.version).where(_IS_VERSION), insert(problem_versions)
_UPDATE_VERSION = update(problem_versions).where(_IS_VERSION)


def create(tx: Transaction, name: str) -> AnyRow:
    """Adds a problem that has no version yet, and returns its row."""
    empty = {"summary": "", "entry": "", "files": {}, "is_pushed": False}
    return tx.db.execute(_INSERT_PROBLEM, {"name": name, **lookup.sort_keys(name), **empty}).one()


def set_columns(tx: Transaction, row: AnyRow, **columns: object) -> None:
    tx.db.execute(_UPDATE_PROBLEM, {"of": row.name, **columns})


def add_version(tx: Transaction, row: AnyRow, problem: ProblemFile, reason: str | None = None) -> None:
    """Stores a text as one of the problem's versions, unless it is one already."""
    identity = {"of": row.name, "hash": problem.version}
    if tx.db.scalar(_HAS_TEXT, identity) is None:
        tx.db.execute(_INSERT_TEXT, {"version": problem.version, "source": problem.source})
    if tx.db.scalar(_HAS_VERSION, identity) is None:
        version = {"problem": row.name, "version": problem.version, "created_at": now()}
        tx.db.execute(_INSERT_VERSION, version | {"was_public": False, "reason": reason or ""})
    elif reason:
        tx.db.execute(_UPDATE_VERSION, identity | {"reason": reason})


def make_current(tx: Transaction, row: AnyRow, problem: ProblemFile, **columns: object) -> None:
    """Makes a stored version the one that new submissions get. If it was the draft, there is none now."""
    _remember_if_public(tx, row)
    draft = None if row.draft_version == problem.version else row.draft_version
    current = {"version": problem.version, "draft_version": draft, "retired_at": None}
    set_columns(tx, row, **current, **described(problem), **columns)


def retire(tx: Transaction, row: AnyRow, **columns: object) -> None:
    """Stops serving the problem and its draft. One that users could not see leaves them no trace."""
    _remember_if_public(tx, row)
    if was_public := lookup.is_public(row):
        changes.add(tx, row.name, "retired")
    retired_at = now() if was_public else row.retired_at
    set_columns(tx, row, version=None, draft_version=None, retired_at=retired_at, **columns)


def announce(tx: Transaction, names: Collection[str]) -> None:
    """Brings the boards of these changed problems up to date, and invalidates every process's caches."""
    for chunk in in_chunks(list(names)):
        standings.show_current_versions(tx, chunk)
    if names:
        tx.db.execute(update(state).values(catalogue_revision=state.c.catalogue_revision + 1))
        tx.changes_boards = True


def described(problem: ProblemFile) -> dict[str, str]:
    """Returns the columns that lists show of a problem's text."""
    summary = "".join(character if character.isprintable() else " " for character in problem.summary)
    return {"summary": summary, "entry": problem.declaration.submission_entries[0]}


def file_version(files: dict[str, str]) -> str | None:
    """Returns the version of the file that wins, given a value of `problems.files`."""
    return next((files[kind] for kind in reversed(FOLDER_KINDS) if kind in files), None)


def _remember_if_public(tx: Transaction, row: AnyRow) -> None:
    """Keeps the current version readable once it is replaced, if users could read it."""
    if lookup.is_public(row):
        tx.db.execute(_UPDATE_VERSION, {"of": row.name, "hash": row.version, "was_public": True})
