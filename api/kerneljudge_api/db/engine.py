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
from sqlalchemy.exc import InternalError, OperationalError, SQLAlchemyError

from kerneljudge._shared.logs import without_secrets
from kerneljudge.errors import KernelJudgeError
from kerneljudge.settings import Settings
from kerneljudge_api.exceptions import Unavailable

_log = logging.getLogger(__name__)

READER_THREADS = 12

_SCHEMA = select(table("alembic_version", column("version_num")))
_TAKE_WRITE_LOCK = f"SELECT pg_advisory_xact_lock({int.from_bytes(b'kjudge')})"
# A process that is cut off finds out within seconds, and the server then releases its write lock.
_POSTGRESQL_TIMEOUTS = {"connect_timeout": 5, "tcp_user_timeout": 10_000, "keepalives_idle": 5}
_POSTGRESQL_TIMEOUTS |= {"keepalives_interval": 2, "keepalives_count": 3}
_POSTGRESQL_OPTIONS = "-c idle_in_transaction_session_timeout=30s -c jit=off"


def open_database(settings: Settings) -> Engine:
    """Connects to the database and migrates it to the latest schema."""
    with explain_open_errors(settings):
        engine = connect(settings)
        try:
            with write_transaction(engine) as db:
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
    except (OSError, TypeError, ValueError, SQLAlchemyError) as error:
        cause = without_secrets(str(getattr(error, "orig", error)))
        raise KernelJudgeError(f"Cannot open the database {where}: {cause}") from None


def connect(settings: Settings) -> Engine:
    """Returns an engine for the configured database, without migrating it."""
    url = make_url(settings.database_url or _sqlite_url(settings.data_dir))
    url = url.set(drivername="postgresql") if url.drivername == "postgres" else url
    if url.get_backend_name() == "postgresql":
        defaults = {name: str(value) for name, value in _POSTGRESQL_TIMEOUTS.items()} | {
            "options": _POSTGRESQL_OPTIONS
        }
        url = url.set(query={**defaults, **url.query})
    engine = create_engine(url, hide_parameters=True, pool_size=READER_THREADS + 1)
    if engine.dialect.name == "sqlite":
        event.listen(engine, "connect", _configure_sqlite)
    return engine


@contextlib.contextmanager
def write_transaction(engine: Engine) -> Iterator[Connection]:
    """Opens a transaction that holds the write lock.

    Only one runs at a time among all processes, so a write can rely on what it has read.
    """
    with engine.begin() as db:
        # SQLite's driver would begin only at the first change, and commit each change of the schema alone.
        db.exec_driver_sql("BEGIN IMMEDIATE" if engine.dialect.name == "sqlite" else _TAKE_WRITE_LOCK)
        yield db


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


def describe_failure(error: Exception) -> str | None:
    """Returns a message if the error is due to the database's state, and None if it may be a bug."""
    if isinstance(error, OperationalError | InternalError):
        return f"The database failed: {error.orig}"
    return str(error) if isinstance(error, Unavailable) else None


def _alembic_config() -> Config:
    config = Config()
    config.set_main_option("script_location", "kerneljudge_api.db:migrations")
    return config


def _sqlite_url(folder: Path) -> URL:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return URL.create("sqlite", database=str(folder / "kerneljudge.db"))


def _configure_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.execute("PRAGMA busy_timeout = 30000")
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = FULL")  # What was acknowledged survives a power cut.
