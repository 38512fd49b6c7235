"""Opening the record and bringing it up to date."""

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
from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url
from sqlalchemy.exc import SQLAlchemyError

from kerneljudge._shared.logs import without_secrets
from kerneljudge.errors import KernelJudgeError
from kerneljudge.settings import Settings

_log = logging.getLogger(__name__)

READERS = 12

_TAKE_TURN = f"SELECT pg_advisory_xact_lock({int.from_bytes(b'kjudge')})"
# A process that is cut off finds out within seconds, and the server takes back its turn to write.
_FOR_POSTGRESQL = {"connect_timeout": 5, "tcp_user_timeout": 10_000, "keepalives_idle": 5}
_FOR_POSTGRESQL |= {"keepalives_interval": 2, "keepalives_count": 3}
_OPTIONS = "-c idle_in_transaction_session_timeout=30s -c jit=off"


def open_database(settings: Settings) -> Engine:
    with opening(settings):
        engine = connect(settings)
        try:
            with writing(engine) as db:
                migrate(db)
        except BaseException:
            engine.dispose()
            raise
    return engine


@contextlib.contextmanager
def opening(settings: Settings) -> Iterator[None]:
    """Gives the driver's errors a cause that a user can act on."""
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
    """With its schema as it is."""
    url = make_url(settings.database_url or _sqlite_in(settings.data_dir))
    url = url.set(drivername="postgresql") if url.drivername == "postgres" else url
    if url.get_backend_name() == "postgresql":
        defaults = {name: str(value) for name, value in _FOR_POSTGRESQL.items()} | {"options": _OPTIONS}
        url = url.set(query={**defaults, **url.query})
    engine = create_engine(url, hide_parameters=True, pool_size=READERS + 1)
    if engine.dialect.name == "sqlite":
        event.listen(engine, "connect", _configure_sqlite)
    return engine


@contextlib.contextmanager
def writing(engine: Engine) -> Iterator[Connection]:
    """One at a time among all processes, so a write can rely on what it has read."""
    with engine.begin() as db:
        # SQLite's driver would begin only at the first change, and commit each change of the schema alone.
        db.exec_driver_sql("BEGIN IMMEDIATE" if engine.dialect.name == "sqlite" else _TAKE_TURN)
        yield db


@contextlib.contextmanager
def reading(engine: Engine) -> Iterator[Connection]:
    """It sees one moment."""
    with engine.connect() as db:
        if engine.dialect.name == "sqlite":
            db.connection.cursor().execute("BEGIN")
        else:
            db.execution_options(isolation_level="REPEATABLE READ")
        yield db


@cache
def schemas() -> list[str]:
    """All that this release can open, the oldest first."""
    return [script.revision for script in ScriptDirectory.from_config(_config()).walk_revisions()][::-1]


def schema_of(db: Connection) -> str | None:
    """None if the database is empty. A newer one is refused."""
    found = MigrationContext.configure(db).get_current_revision()
    if found is not None and found not in schemas():
        raise KernelJudgeError(newer(found))
    return found


def newer(schema: str) -> str:
    return (
        f"The database was written by a newer kerneljudge: it has schema {schema}, and this release knows "
        f"none past {schemas()[-1]}. Upgrade kerneljudge, or restore a backup from before the upgrade."
    )


def migrate(db: Connection, schema: str | None = None) -> None:
    """By default to the latest."""
    schema, config = schema or schemas()[-1], _config()
    if (found := schema_of(db)) != schema:
        if found is not None:
            _log.warning("Migrating the database from schema %s to %s.", found, schema)
        config.attributes["connection"] = db
        command.upgrade(config, schema)


def file_of(engine: Engine) -> Path | None:
    return Path(engine.url.database) if engine.dialect.name == "sqlite" and engine.url.database else None


def _config() -> Config:
    config = Config()
    config.set_main_option("script_location", "kerneljudge_api.db:migrations")
    return config


def _sqlite_in(folder: Path) -> URL:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return URL.create("sqlite", database=str(folder / "kerneljudge.db"))


def _configure_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.execute("PRAGMA busy_timeout = 30000")
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = FULL")  # What was acknowledged survives a power cut.
