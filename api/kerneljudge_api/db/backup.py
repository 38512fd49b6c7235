"""A backup is one SQLite file, whatever the database: the record at one moment, and the imported problems."""

import contextlib
import os
import sqlite3
import tempfile
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from sqlalchemy import (
    Connection,
    Engine,
    MetaData,
    NullPool,
    Table,
    create_engine,
    delete,
    func,
    insert,
    inspect,
    select,
)
from sqlalchemy.exc import SQLAlchemyError

from kerneljudge._shared.logs import without_secrets
from kerneljudge.errors import KernelJudgeError
from kerneljudge.models.base import Model
from kerneljudge.settings import Settings
from kerneljudge_api.db import engine as database
from kerneljudge_api.db.schema import metadata

_FILES = "imported_problems"
_AT_ONCE = 500


class Backup(Model):
    file: str
    schema_version: str
    submissions: int
    imported_problems: int


def back_up(settings: Settings, file: Path) -> Backup:
    """While the service runs. The record is not migrated, so this also serves before an upgrade."""
    if file.exists():
        raise KernelJudgeError(f"{file} exists already. Choose another name.")
    with _failing(f"Cannot write {file}"), tempfile.TemporaryDirectory(dir=file.parent) as folder:
        draft = Path(folder, "draft")
        draft.touch(0o600)  # It has the seeds and everybody's source.
        _copy_record(settings, draft)
        with contextlib.closing(sqlite3.connect(draft)) as copy, copy:
            copy.execute(f"CREATE TABLE {_FILES} (path TEXT PRIMARY KEY, content BLOB NOT NULL)")
            paths = settings.imports_dir.rglob("*.py")
            found = ((path.relative_to(settings.imports_dir).as_posix(), path.read_bytes()) for path in paths)
            copy.executemany(f"INSERT INTO {_FILES} VALUES (?, ?)", found)
        with draft.open("rb") as written:
            os.fsync(written.fileno())
        draft.rename(file)
    with _reading(file) as db:
        return _describe(db, file)


def restore(settings: Settings, file: Path) -> Backup:
    """Whole or not at all, into a database that holds nothing yet. It is then migrated."""
    with _reading(file) as source:
        backup, problems = _describe(source, file), _problems(source, settings.imports_dir)
        if (verdict := source.exec_driver_sql("PRAGMA quick_check(1)").scalar()) != "ok":
            raise KernelJudgeError(f"{file} is damaged: {verdict}")
        with _failing("Cannot restore"), _connected(settings) as engine, database.writing(engine) as target:
            _clear(target)
            _copy(source, target, backup.schema_version)
            database.migrate(target)
            for path, content in problems.items():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
    return backup


def _copy_record(settings: Settings, draft: Path) -> None:
    with _connected(settings) as engine:
        is_there = (own := database.file_of(engine)) is None or own.exists()
        with database.reading(engine) if is_there else contextlib.nullcontext() as source:
            if source is None or (schema := database.schema_of(source)) is None:
                raise KernelJudgeError(
                    "There is no record here. Name it with --data or KERNELJUDGE_DATABASE_URL."
                )
            if own is None:
                with create_engine(f"sqlite:///{draft}", poolclass=NullPool).begin() as target:
                    return _copy(source, target, schema)
        with engine.connect() as source:
            source.exec_driver_sql("VACUUM INTO ?", (str(draft),))
    return None


def _copy(source: Connection, target: Connection, schema: str) -> None:
    database.migrate(target, schema)
    for name, table in (tables := _tables(target)).items():
        target.execute(delete(table))  # A migration may have put a row there.
        origin = Table(name, MetaData(), autoload_with=source)
        query = select(origin).order_by(*origin.primary_key).execution_options(yield_per=_AT_ONCE)
        for rows in source.execute(query).mappings().partitions():
            target.execute(insert(table), [dict(row) for row in rows])
    for name, table in tables.items() if target.dialect.name == "postgresql" else ():
        if "number" in table.c:
            counter = func.pg_get_serial_sequence(name, "number")
            target.execute(select(func.setval(counter, func.max(table.c.number))))


def _clear(db: Connection) -> None:
    database.schema_of(db)
    tables = _tables(db)
    if any(
        db.execute(select(tables[name]).limit(1)).first() for name in {"submissions", "keys"} & set(tables)
    ):
        raise KernelJudgeError(
            "This database has submissions or keys already, and they would be lost. Restore into a new one."
        )
    for name in tables.keys() | ({"alembic_version"} & set(inspect(db).get_table_names())):
        Table(name, MetaData()).drop(db)


def _tables(db: Connection) -> dict[str, Table]:
    """Ours, with the columns that this database's schema gives them."""
    found = MetaData()
    found.reflect(db, only=lambda name, _: name in metadata.tables)
    return dict(found.tables)


def _describe(db: Connection, file: Path) -> Backup:
    if (schema := database.schema_of(db)) is None:
        raise KernelJudgeError(f"{file} is not a backup of kerneljudge.")
    submissions = db.exec_driver_sql("SELECT count(*) FROM submissions").scalar_one()
    return Backup(
        file=str(file), schema_version=schema, submissions=submissions, imported_problems=len(_files(db))
    )


def _files(db: Connection) -> dict[str, bytes]:
    """A plain copy of an SQLite record has none."""
    rows = db.exec_driver_sql(f"SELECT * FROM {_FILES}") if inspect(db).has_table(_FILES) else ()
    return {row.path: row.content for row in rows}


def _problems(db: Connection, folder: Path) -> dict[Path, bytes]:
    found = {(folder / name).resolve(): content for name, content in _files(db).items()}
    for path, content in found.items():
        if not path.is_relative_to(folder.resolve()):
            raise KernelJudgeError(f"The backup has a problem outside the problems' folder: {path}.")
        if path.exists() and path.read_bytes() != content:
            raise KernelJudgeError(f"{path} differs from the backup's, and would be lost. Move it away.")
    return found


@contextlib.contextmanager
def _reading(file: Path) -> Iterator[Connection]:
    address = f"file:{quote(str(file.absolute()))}?mode=ro"
    engine = create_engine(
        "sqlite://", creator=lambda: sqlite3.connect(address, uri=True), poolclass=NullPool
    )
    with _failing(f"Cannot read {file}"), engine.connect() as db:
        yield db


@contextlib.contextmanager
def _failing(what: str) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error, SQLAlchemyError) as error:
        raise KernelJudgeError(f"{what}: {without_secrets(str(getattr(error, 'orig', error)))}") from None


@contextlib.contextmanager
def _connected(settings: Settings) -> Iterator[Engine]:
    with database.opening(settings):
        engine = database.connect(settings)
    try:
        yield engine
    finally:
        engine.dispose()
