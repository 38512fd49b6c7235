"""Bringing the problems in this host's folders into the database.

The database remembers the version of each file that it has read, so only an edit counts as a change. A
problem that a maintainer has pushed or retired does not follow its file, until the two are the same again.
"""

import logging
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import Connection, select

from kerneljudge._shared.files import read_source
from kerneljudge.errors import KernelJudgeError
from kerneljudge.settings import Settings
from kerneljudge_api.db.schema import problems
from kerneljudge_api.db.transactions import AnyRow, Transaction
from kerneljudge_api.problems import lookup, store
from kerneljudge_problems import catalogue
from kerneljudge_problems.parser import ProblemFile, read_problem, version_of

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FileReading:
    """What the folders hold under one name."""

    name: str
    files: dict[str, str]
    """The new `problems.files`. A broken file, or a folder that this host lacks, keeps its entry."""
    edited: ProblemFile | None
    """The winning file's problem, if that is not the current version."""
    fault: str | None
    """What is wrong with a file that was meant as a problem."""


def read_folders(db: Connection, settings: Settings, only: str | None = None) -> list[FileReading]:
    """Reads the files of all names, or of that one. Returns those that differ from the database."""
    folders = catalogue.problem_folders(settings.problems_dir, settings.imports_dir)
    found = {kind: catalogue.find_files(root) for kind, root in folders.items()}
    query = select(problems) if only is None else select(problems).where(problems.c.name == only)
    rows = {row.name: row for row in db.execute(query)}
    readings = []
    for name in [only] if only else sorted(set(rows).union(*found.values())):
        row = rows.get(name)
        reading = _read(name, {kind: paths.get(name) for kind, paths in found.items()}, row)
        if reading.edited or reading.fault or reading.files != (row.files if row else {}):
            readings.append(reading)
    return readings


def apply_at_start(tx: Transaction, readings: list[FileReading]) -> None:
    """Adds, replaces and retires the problems whose files have appeared, changed or gone."""
    changed = []
    for reading in readings:
        if reading.fault:
            _log.warning("A problem's file is left out. %s", reading.fault)
        row = lookup.find(tx.db, reading.name)
        if reading.files == (row.files if row else {}):
            continue
        row = row or store.create(tx, reading.name)
        version = store.file_version(reading.files)
        is_pushed = row.is_pushed and (version is None or version != row.version)
        store.set_columns(tx, row, files=reading.files, is_pushed=is_pushed)
        if version in (store.file_version(row.files), row.version):
            continue
        if row.is_pushed or row.draft_version:
            _log.warning(
                "The file of %s has changed, but is ignored, since a maintainer pushed it.", row.name
            )
        elif reading.edited:
            make_current(tx, row, reading)
            changed.append(row.name)
        elif version is None:
            _log.warning("The problem %s is retired, since its file is gone.", row.name)
            store.retire(tx, row)
            changed.append(row.name)
    store.announce(tx, changed)


def make_current(tx: Transaction, row: AnyRow, reading: FileReading, reason: str | None = None) -> None:
    """Makes an edited file the problem's current version."""
    assert reading.edited is not None
    store.add_version(tx, row, reading.edited, reason)
    store.make_current(tx, row, reading.edited, files=reading.files)


def _read(name: str, paths: dict[str, Path | None], row: AnyRow | None) -> FileReading:
    """Reads a name's file in each folder. A text that is the current version is not parsed again."""
    files: dict[str, str] = dict(row.files) if row else {}
    parsed, fault = dict[str | None, ProblemFile](), None
    for kind, path in paths.items():
        if path is None:
            files.pop(kind, None)
            continue
        try:
            version = version_of(source := read_source(path))
            if row is None or version != row.version:
                catalogue.check_name(name, path)
                parsed[version] = read_problem(source, name)
            files[kind] = version
        except KernelJudgeError as error:
            fault = str(error) if kind in files or catalogue.is_meant_as_problem(name, path) else fault
    return FileReading(name, files, parsed.get(store.file_version(files)), fault)
