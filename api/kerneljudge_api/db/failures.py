"""Telling the database's failures apart, by the error codes of SQLite and of PostgreSQL."""

import sqlite3

from sqlalchemy.exc import InternalError, OperationalError

from kerneljudge_api.exceptions import Unavailable

DAMAGED = "The service's database is damaged, so it takes no new work. Its operator has to restore a backup."


def is_damage(error: BaseException) -> bool:
    """Whether a page of the database could not be read."""
    return _code_of(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, "XX001", "XX002")


def is_disk_full(error: BaseException) -> bool:
    return _code_of(error) in (sqlite3.SQLITE_FULL, "53100")


def is_write_conflict(error: BaseException) -> bool:
    """Whether PostgreSQL undid a transaction because of a concurrent one: a deadlock, or a duplicate key."""
    return _code_of(error) in ("40P01", "23505")


def describe_failure(error: BaseException) -> str | None:
    """Returns a message if the error is due to the database's state, and None if it may be a bug."""
    if isinstance(error, OperationalError | InternalError) or is_damage(error):
        return f"The database failed: {getattr(error, 'orig', error)}"
    return str(error) if isinstance(error, Unavailable) else None


def _code_of(error: BaseException) -> int | str | None:
    """Returns SQLite's primary result code, or PostgreSQL's SQLSTATE."""
    cause = getattr(error, "orig", error)
    if (extended_code := getattr(cause, "sqlite_errorcode", None)) is not None:
        return int(extended_code) & 0xFF
    return getattr(cause, "sqlstate", None)
