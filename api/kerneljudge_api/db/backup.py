"""Backup and restore.

A backup is one SQLite file, whichever kind of database it came from. It holds a consistent snapshot of the
database, which has every problem that is served, and the files in the folder of imported problems.
"""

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
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from kerneljudge._shared.logs import without_secrets
from kerneljudge.errors import KernelJudgeError
from kerneljudge.models.base import Model
from kerneljudge.settings import Settings
from kerneljudge_api.db.engine import (
    connect,
    explain_open_errors,
    migrate,
    migration_transaction,
    read_transaction,
    schema_version,
    sqlite_file,
)
from kerneljudge_api.db.failures import is_damage
from kerneljudge_api.db.schema import metadata

_PROBLEMS_TABLE = "imported_problems"
_ROWS_PER_INSERT = 500
_TABLES_OF_ANY_SCHEMA = {*metadata.tables, "workers", "teams"}


class Backup(Model):
    """A summary of a backup file."""

    file: str
    schema_version: str
    submissions: int
    imported_problems: int


def back_up(settings: Settings, file: Path) -> Backup:
    """Writes a backup to `file`, which must not exist.

    The service may be running. The database is not migrated, so this also works just before an upgrade.
    """
    if file.exists():
        raise KernelJudgeError(f"{file} exists already. Choose another name.")
    with _explain_errors(f"Cannot write {file}"), tempfile.TemporaryDirectory(dir=file.parent) as folder:
        draft = Path(folder, "draft")
        draft.touch(0o600)  # It holds the seeds and everybody's source.
        _copy_database(settings, draft)
        with contextlib.closing(sqlite3.connect(draft)) as copy, copy:
            copy.execute(f"CREATE TABLE {_PROBLEMS_TABLE} (path TEXT PRIMARY KEY, content BLOB NOT NULL)")
            copy.executemany(f"INSERT INTO {_PROBLEMS_TABLE} VALUES (?, ?)", _imported_files(settings))
        with draft.open("rb") as written:
            os.fsync(written.fileno())
        draft.rename(file)
    with _open_backup(file) as db:
        return _describe(db, file)


def restore(settings: Settings, file: Path) -> Backup:
    """Restores a backup into a database that holds nothing yet, and migrates it. It is all or nothing."""
    with _open_backup(file) as source:
        backup, problems = _describe(source, file), _problems_to_restore(source, settings.imports_dir)
        if (integrity := source.exec_driver_sql("PRAGMA quick_check(1)").scalar()) != "ok":
            raise KernelJudgeError(f"{file} is damaged: {integrity}")
        with (
            _explain_errors("Cannot restore"),
            _engine_for(settings) as engine,
            migration_transaction(engine) as target,
        ):
            _drop_empty_tables(target)
            _copy_tables(source, target, backup.schema_version)
            migrate(target)
            for path, content in problems.items():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
    return backup


def _copy_database(settings: Settings, draft: Path) -> None:
    """Copies the configured database into the empty SQLite file `draft`."""
    with _engine_for(settings) as engine:
        database_file = sqlite_file(engine)
        unreadable = f"Cannot read the database {database_file or 'that KERNELJUDGE_DATABASE_URL names'}"
        with contextlib.ExitStack() as stack:
            with _explain_errors(unreadable):
                exists = database_file is None or (database_file.exists() and database_file.stat().st_size)
                source = stack.enter_context(read_transaction(engine)) if exists else None
                if source is None or (schema := schema_version(source)) is None:
                    raise KernelJudgeError(
                        "There is no database here. Name it with --data or KERNELJUDGE_DATABASE_URL."
                    )
            try:
                if database_file is None:
                    with create_engine(f"sqlite:///{draft}", poolclass=NullPool).begin() as target:
                        _copy_tables(source, target, schema)
                else:
                    source.connection.rollback()  # VACUUM makes a snapshot of its own.
                    source.exec_driver_sql("VACUUM INTO ?", (str(draft),))
            except DBAPIError as error:
                if is_damage(error) or not isinstance(error.orig, sqlite3.Error):  # The draft is SQLite.
                    raise KernelJudgeError(f"{unreadable}: {without_secrets(str(error.orig))}") from None
                raise


def _imported_files(settings: Settings) -> Iterator[tuple[str, bytes]]:
    """Yields the relative path and the content of each file of an imported problem."""
    for path in settings.imports_dir.rglob("*.py"):
        with _explain_errors(f"Cannot read {path}"):
            content = path.read_bytes()
        yield path.relative_to(settings.imports_dir).as_posix(), content


def _copy_tables(source: Connection, target: Connection, schema: str) -> None:
    """Creates the tables of that schema version in `target`, and copies every row of `source` into them."""
    migrate(target, schema)
    tables, is_postgresql = _reflect_tables(target), target.dialect.name == "postgresql"
    if is_postgresql:  # Submissions and evaluations name each other, so neither can be copied first.
        target.exec_driver_sql("SET CONSTRAINTS ALL DEFERRED")
    for table in tables.values():
        target.execute(delete(table))  # A migration may have put a row there.
    for name, table in tables.items():
        origin = Table(name, MetaData(), autoload_with=source)
        query = select(origin).order_by(*origin.primary_key).execution_options(yield_per=_ROWS_PER_INSERT)
        for rows in source.execute(query).mappings().partitions():
            target.execute(insert(table), [dict(row) for row in rows])
        if is_postgresql and "number" in table.c:
            sequence = func.pg_get_serial_sequence(name, "number")
            target.execute(select(func.setval(sequence, func.max(table.c.number))))
    if is_postgresql:
        target.exec_driver_sql("SET CONSTRAINTS ALL IMMEDIATE")


def _drop_empty_tables(db: Connection) -> None:
    """Drops our tables. Refuses if that would lose what users have stored, or if the schema is too new."""
    schema_version(db)
    tables = _reflect_tables(db)
    valuable = [select(tables[name]) for name in {"submissions", "keys"} & set(tables)]
    if "problems" in tables:
        valuable.append(select(tables["problems"]).where(tables["problems"].c.is_pushed))
    if any(db.execute(query.limit(1)).first() for query in valuable):
        raise KernelJudgeError(
            "This database has submissions or keys already, or pushed problems, and they would be lost. "
            "Restore into a new one."
        )
    for name in tables.keys() | ({"alembic_version"} & set(inspect(db).get_table_names())):
        db.exec_driver_sql(f"DROP TABLE {name}{' CASCADE' if db.dialect.name == 'postgresql' else ''}")


def _reflect_tables(db: Connection) -> dict[str, Table]:
    """Returns our tables by name, with the columns that they have in this database's schema version."""
    found = MetaData()
    found.reflect(db, only=lambda name, _: name in _TABLES_OF_ANY_SCHEMA)
    return dict(found.tables)


def _describe(db: Connection, file: Path) -> Backup:
    if (schema := schema_version(db)) is None:
        raise KernelJudgeError(f"{file} is not a backup of kerneljudge.")
    submissions = db.exec_driver_sql("SELECT count(*) FROM submissions").scalar_one()
    return Backup(
        file=str(file),
        schema_version=schema,
        submissions=submissions,
        imported_problems=len(_problem_files(db)),
    )


def _problem_files(db: Connection) -> dict[str, bytes]:
    """Returns the imported problems' files by relative path. A plain copy of an SQLite database has none."""
    rows = (
        db.exec_driver_sql(f"SELECT * FROM {_PROBLEMS_TABLE}")
        if inspect(db).has_table(_PROBLEMS_TABLE)
        else ()
    )
    return {row.path: row.content for row in rows}


def _problems_to_restore(db: Connection, folder: Path) -> dict[Path, bytes]:
    """Returns the files to restore by absolute path, after checking that each is safe to write."""
    found = {(folder / name).resolve(): content for name, content in _problem_files(db).items()}
    for path, content in found.items():
        if not path.is_relative_to(folder.resolve()):
            raise KernelJudgeError(f"The backup has a problem outside the problems' folder: {path}.")
        if path.exists() and path.read_bytes() != content:
            raise KernelJudgeError(f"{path} differs from the backup's, and would be lost. Move it away.")
    return found


@contextlib.contextmanager
def _open_backup(file: Path) -> Iterator[Connection]:
    address = f"file:{quote(str(file.absolute()))}?mode=ro"
    engine = create_engine(
        "sqlite://", creator=lambda: sqlite3.connect(address, uri=True), poolclass=NullPool
    )
    with _explain_errors(f"Cannot read {file}"), engine.connect() as db:
        yield db


@contextlib.contextmanager
def _explain_errors(what: str) -> Iterator[None]:
    """Turns file and database errors into a `KernelJudgeError` whose message starts with `what`."""
    try:
        yield
    except (OSError, sqlite3.Error, SQLAlchemyError) as error:
        cause = getattr(error, "strerror", None) or getattr(error, "orig", error)
        raise KernelJudgeError(f"{what}: {without_secrets(str(cause))}") from None


@contextlib.contextmanager
def _engine_for(settings: Settings) -> Iterator[Engine]:
    with explain_open_errors(settings):
        engine = connect(settings)
    try:
        yield engine
    finally:
        engine.dispose()
