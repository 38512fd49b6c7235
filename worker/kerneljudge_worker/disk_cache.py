"""A cache of bytes on disk, shared by all workers of a host. No confined process can read or write it."""

import contextlib
import hashlib
import logging
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path

_log = logging.getLogger(__name__)

# Values have a table of their own, so that recording a use does not write a whole library again.
_SCHEMA = """
CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, size INTEGER NOT NULL, used REAL NOT NULL);
CREATE INDEX IF NOT EXISTS entries_by_use ON entries (used);
CREATE TABLE IF NOT EXISTS contents (key TEXT PRIMARY KEY, digest BLOB NOT NULL, value BLOB NOT NULL);
"""
_OVERHEAD_BYTES = 512
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def cache_key(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


class DiskCache:
    """A least-recently-used cache of limited size in an SQLite file. Any failure is only a miss."""

    def __init__(self, file: Path, size_bytes: int) -> None:
        self._file = file
        self._size_bytes = size_bytes

    def get(self, key: str) -> bytes | None:
        if not self._size_bytes:
            return None
        with _ignoring_failures(self._file), self._transaction() as database:
            found = database.execute("SELECT digest, value FROM contents WHERE key = ?", [key]).fetchone()
            if found and found[0] == hashlib.sha256(found[1]).digest():
                database.execute("UPDATE entries SET used = ? WHERE key = ?", [time.time(), key])
                return bytes(found[1])
        return None

    def put(self, key: str, value: bytes) -> None:
        if (size := len(value) + _OVERHEAD_BYTES) > self._size_bytes:
            return
        with _ignoring_failures(self._file), self._transaction() as database:
            _delete(database, key)
            (used,) = database.execute("SELECT total(size) FROM entries").fetchone()
            while used + size > self._size_bytes:
                oldest, freed = database.execute("SELECT key, size FROM entries ORDER BY used").fetchone()
                _delete(database, oldest)
                used -= freed
            database.execute("INSERT INTO entries VALUES (?, ?, ?)", [key, size, time.time()])
            database.execute(
                "INSERT INTO contents VALUES (?, ?, ?)", [key, hashlib.sha256(value).digest(), value]
            )

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with contextlib.closing(sqlite3.connect(self._file, isolation_level=None)) as database:
            # The journal undoes a write that was killed. After a power cut, the digests reveal any damage.
            database.executescript(f"PRAGMA synchronous = OFF; PRAGMA auto_vacuum = FULL; {_SCHEMA}")
            database.execute("BEGIN IMMEDIATE")
            yield database
            database.execute("COMMIT")


def _delete(database: sqlite3.Connection, key: str) -> None:
    database.execute("DELETE FROM entries WHERE key = ?", [key])
    database.execute("DELETE FROM contents WHERE key = ?", [key])


@contextlib.contextmanager
def _ignoring_failures(file: Path) -> Iterator[None]:
    """Log and swallow a failure of the cache, and delete its file if that is damaged."""
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        _log.warning("The cache %s could not be used: %s", file, error)
        if getattr(error, "sqlite_errorcode", None) in _DAMAGED:
            with contextlib.suppress(OSError):
                file.unlink()
