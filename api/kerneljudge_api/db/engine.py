"""Connecting to the database, starting transactions, and migrating the schema."""

import contextlib
import logging
import sqlite3
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import URL, Connection, Engine, column, create_engine, event, make_url, select, table
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from kerneljudge._shared.logs import without_secrets
from kerneljudge.errors import KernelJudgeError
from kerneljudge.settings import Settings
from kerneljudge_api.exceptions import Unavailable

_log = logging.getLogger(__name__)

READER_THREADS = 12
WRITER_THREADS = 3
"""How many writes of one process can run at once on PostgreSQL. SQLite has only one writer."""

_SCHEMA = select(table("alembic_version", column("version_num")))
_LOCK_ID = int.from_bytes(b"kjudge")
_MAX_IDLE_LOG_BYTES = 16 << 20
# A process that is cut off finds out within seconds, and the server then releases its locks.
_POSTGRESQL_TIMEOUTS = {"connect_timeout": 5, "tcp_user_timeout": 10_000, "keepalives_idle": 5}
_POSTGRESQL_TIMEOUTS |= {"keepalives_interval": 2, "keepalives_count": 3}
_POSTGRESQL_OPTIONS = "-c idle_in_transaction_session_timeout=30s -c jit=off"
# A write touches a few rows of tables that grow faster than the planner's statistics follow.
_BY_INDEX_ONLY = " -c enable_seqscan=off -c enable_hashjoin=off -c enable_mergejoin=off"


def open_database(settings: Settings) -> Engine:
    """Connects to the database and migrates it to the latest schema."""
    with explain_open_errors(settings):
        engine = connect(settings)
        try:
            _check_not_emptied(sqlite_file(engine))
            shrink_log(engine)
            with migration_transaction(engine) as db:
                migrate(db)
        except BaseException:
            engine.dispose()
            raise
    return engine


@contextlib.contextmanager
def explain_open_errors(settings: Settings) -> Iterator[None]:
    """Turns the driver's errors into messages that a user can act on."""
    where = "that KERNELJUDGE_DATABASE_URL names" if settings.database_url else f"in {settings.data_dir}"
    try:
        yield
    except ImportError as error:
        raise KernelJudgeError(
            f"Cannot open the database {where}: {error}. For PostgreSQL, install kerneljudge[postgres]."
        ) from None
    except (OSError, TypeError, ValueError, sqlite3.Error, SQLAlchemyError) as error:
        cause = without_secrets(str(getattr(error, "orig", error)))
        raise KernelJudgeError(f"Cannot open the database {where}: {cause}") from None


def claim_sqlite_file(settings: Settings) -> contextlib.ExitStack:
    """Keeps other API processes, which would not hear of our writes, off an SQLite file."""
    claim = contextlib.ExitStack()
    if (url := _url_of(settings)).get_backend_name() == "sqlite" and url.database:
        file = Path(url.database).resolve()
        # SQLite's own locking works on every system, and ends with the process.
        lock = sqlite3.connect(f"{file}.lock", timeout=0, check_same_thread=False)
        claim.callback(lock.close)
        try:
            lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
        except sqlite3.OperationalError as error:
            claim.close()
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise KernelJudgeError(
                    f"Another service is using {file}. Choose another folder with --data, or use "
                    "PostgreSQL to run several API processes."
                ) from None
            raise
    return claim


def connect(settings: Settings, *, for_short_writes: bool = False) -> Engine:
    """Returns an engine for the configured database, without migrating it."""
    url = _url_of(settings)
    url = url.set(drivername="postgresql") if url.drivername == "postgres" else url
    if url.get_backend_name() == "postgresql":
        defaults = {name: str(value) for name, value in _POSTGRESQL_TIMEOUTS.items()} | {
            "options": _POSTGRESQL_OPTIONS + (_BY_INDEX_ONLY if for_short_writes else "")
        }
        url = url.set(query={**defaults, **url.query})
    # `bulk_update` has a statement for each number of rows.
    options = {"cached_statements": 1024} if url.get_backend_name() == "sqlite" else {}
    pool_size = WRITER_THREADS if for_short_writes else READER_THREADS
    engine = create_engine(
        url, connect_args=options, hide_parameters=True, pool_size=pool_size, pool_use_lifo=True
    )
    if engine.dialect.name == "sqlite":
        event.listen(engine, "connect", _configure_sqlite)
    return engine


@contextlib.contextmanager
def write_transaction(engine: Engine, *, is_exclusive: bool = True) -> Iterator[Connection]:
    """Opens a transaction for writing.

    An exclusive one runs alone among all processes, so it can rely on what it has read. On PostgreSQL the
    others run side by side, and each must lock the rows that it relies on.
    """
    take_lock = f"SELECT pg_advisory_xact_lock{'' if is_exclusive else '_shared'}({_LOCK_ID})"
    with engine.begin() as db:
        # SQLite's driver would begin only at the first change, and commit each change of the schema alone.
        db.exec_driver_sql("BEGIN IMMEDIATE" if engine.dialect.name == "sqlite" else take_lock)
        yield db


@contextlib.contextmanager
def migration_transaction(engine: Engine) -> Iterator[Connection]:
    """Opens an exclusive transaction that may change the schema.

    SQLite changes a table by copying it and dropping the old one, which foreign keys would take for deleting
    its rows. So they are off, on a connection that is not used again.
    """
    if engine.dialect.name != "sqlite":
        with write_transaction(engine) as db:
            yield db
        return
    with engine.begin() as db:
        db.detach()
        db.exec_driver_sql("PRAGMA foreign_keys = OFF")
        db.exec_driver_sql("BEGIN IMMEDIATE")
        yield db


def shrink_log(engine: Engine) -> None:
    """Gives back the disk space of SQLite's write-ahead log, if it can. A failed write leaves it taken."""
    if engine.dialect.name == "sqlite":
        with engine.connect() as db, contextlib.suppress(DBAPIError):
            db.detach()
            db.exec_driver_sql("PRAGMA busy_timeout = 100")
            db.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")


@contextlib.contextmanager
def read_transaction(engine: Engine) -> Iterator[Connection]:
    """Opens a transaction that sees one consistent snapshot."""
    with engine.connect() as db:
        if engine.dialect.name == "sqlite":
            db.connection.cursor().execute("BEGIN")
        else:
            db.execution_options(isolation_level="REPEATABLE READ")
        yield db


@cache
def known_schema_versions() -> list[str]:
    """Returns the schema versions that this release can open, the oldest first."""
    return [script.revision for script in ScriptDirectory.from_config(_alembic_config()).walk_revisions()][
        ::-1
    ]


def schema_version(db: Connection) -> str | None:
    """Returns the database's schema version, or None if it is empty. Raises if it is too new."""
    found = MigrationContext.configure(db).get_current_revision()
    if found is not None and found not in known_schema_versions():
        raise KernelJudgeError(_describe_newer_schema(found))
    return found


def check_schema_is_ours(db: Connection) -> None:
    """Raises `Unavailable` if another process has migrated the database, since this one must stop writing."""
    if (schema := db.execute(_SCHEMA).scalar_one()) != known_schema_versions()[-1]:
        raise Unavailable(_describe_newer_schema(schema))


def _describe_newer_schema(schema: str) -> str:
    return (
        f"The database was written by a newer kerneljudge: it has schema {schema}, and this release knows "
        f"none past {known_schema_versions()[-1]}. "
        "Upgrade kerneljudge, or restore a backup from before the upgrade."
    )


def migrate(db: Connection, schema: str | None = None) -> None:
    """Upgrades the database to that schema version, by default the latest."""
    schema, config = schema or known_schema_versions()[-1], _alembic_config()
    if (found := schema_version(db)) != schema:
        if found is not None:
            _log.warning("Migrating the database from schema %s to %s.", found, schema)
        config.attributes["connection"] = db
        command.upgrade(config, schema)


def sqlite_file(engine: Engine) -> Path | None:
    """Returns the database's file, or None if it is not SQLite."""
    return Path(engine.url.database) if engine.dialect.name == "sqlite" and engine.url.database else None


def _alembic_config() -> Config:
    config = Config()
    config.set_main_option("script_location", "kerneljudge_api.db:migrations")
    return config


def _url_of(settings: Settings) -> URL:
    if settings.database_url:
        return make_url(settings.database_url)
    try:
        settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise KernelJudgeError(f"Cannot keep data in {settings.data_dir}: {error.strerror}.") from None
    return URL.create("sqlite", database=str(settings.data_dir / "kerneljudge.db"))


def _configure_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.execute("PRAGMA busy_timeout = 30000")
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = FULL")  # What was acknowledged survives a power cut.
    connection.execute("PRAGMA foreign_keys = ON")
    connection.execute("PRAGMA temp_store = MEMORY")
    connection.execute(f"PRAGMA journal_size_limit = {_MAX_IDLE_LOG_BYTES}")


def _check_not_emptied(file: Path | None) -> None:
    """Refuses a file of 0 bytes. SQLite would take it for a new database, which has no keys."""
    if file is not None and file.exists() and file.stat().st_size == 0:
        raise KernelJudgeError(
            f"The database {file} has 0 bytes, so its content is lost. Run `kerneljudge restore` with a "
            "backup, or delete the file to start a new service without keys."
        )
