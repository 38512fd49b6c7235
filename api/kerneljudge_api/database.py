"""Opening the record and bringing it up to date."""

import sqlite3
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import URL, Engine, create_engine, event
from sqlalchemy.exc import SQLAlchemyError

from kerneljudge.errors import KernelJudgeError
from kerneljudge.settings import Settings

READERS = 12


def open_database(settings: Settings) -> Engine:
    try:
        url = settings.database_url or _sqlite_in(settings.data_dir)
        engine = create_engine(url, hide_parameters=True, pool_size=READERS + 1)
        if engine.dialect.name == "sqlite":
            event.listen(engine, "connect", _configure_sqlite)
        _migrate(engine)
    except (OSError, ImportError, TypeError, SQLAlchemyError) as error:
        where = "that KERNELJUDGE_DATABASE_URL names" if settings.database_url else f"in {settings.data_dir}"
        raise KernelJudgeError(
            f"Cannot open the database {where}: {getattr(error, 'orig', error)}"
        ) from error
    except CommandError as error:
        raise KernelJudgeError(f"The database was written by a newer kerneljudge: {error}") from error
    return engine


def _sqlite_in(folder: Path) -> URL:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return URL.create("sqlite", database=str(folder / "kerneljudge.db"))


def _configure_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.execute("PRAGMA busy_timeout = 30000")
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = FULL")  # What was acknowledged survives a power cut.


def _migrate(engine: Engine) -> None:
    config = Config()
    config.set_main_option("script_location", "kerneljudge_api:migrations")
    with engine.begin() as connection:
        if engine.dialect.name == "sqlite":
            connection.exec_driver_sql("BEGIN IMMEDIATE")  # Its driver would commit each statement alone.
        config.attributes["connection"] = connection
        command.upgrade(config, "head")
