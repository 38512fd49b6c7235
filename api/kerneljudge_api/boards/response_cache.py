"""A cache of rendered boards, so that polling a board seldom costs more than a look-up in memory."""

import contextlib
import hashlib
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass

from cachetools import LRUCache
from sqlalchemy import Connection, bindparam, func, select

from kerneljudge_api.db.schema import problems, shown, state
from kerneljudge_api.db.transactions import Database, now

_MAX_BYTES = 64 << 20
_MAX_AGE_S = 1  # So this is how late another process's change can show, if its notification is lost.
_OF_BOARDS = select(func.sum(shown.c.revision))  # They only rise, so the sum changes whenever one does.
# A problem also changes with no write, when its time to open or to close passes.
_OF_PROBLEMS = select(
    state.c.catalogue_revision,
    *(
        select(func.max(time)).where(time <= bindparam("now")).scalar_subquery()
        for time in (problems.c.opens_at, problems.c.closes_at)
    ),
)
_ALL_REVISIONS = _OF_PROBLEMS.add_columns(_OF_BOARDS.scalar_subquery())
_REVISION = _OF_PROBLEMS.add_columns(
    _OF_BOARDS.where(shown.c.problem == bindparam("problem")).scalar_subquery()
)


@dataclass(frozen=True)
class Document:
    """A rendered response body, with its ETag."""

    body: bytes
    etag: str

    @classmethod
    def of(cls, text: str) -> "Document":
        body = text.encode(errors="replace")
        return cls(body, f'"{hashlib.sha256(body).hexdigest()[:32]}"')


@dataclass
class _CacheEntry:
    """A document, and the revision of the problems and boards from which it was rendered."""

    document: Document
    revision: tuple[object, ...]
    checked_generation: int = -1
    """The cache's generation when the revision was last compared with the database's."""
    checked_at: float = 0


class ResponseCache:
    """The most recently used documents that depend on boards.

    A document is served from memory for up to a second, unless a board is known to have changed. After that
    its revision is compared with the database's, and it is rendered again only if they differ.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._entries = LRUCache[Hashable, _CacheEntry](_MAX_BYTES, _size_in_bytes)
        self._lock = threading.Lock()  # The event loop, the readers and the writers share all of this.
        self._generation = 0  # Rises when any board changes.
        self._commits_in_progress = 0

    async def get(self, problem: str | None, key: Hashable, render: Callable[[Connection], str]) -> Document:
        """Returns the document for `key`, and calls `render` if the cached one is out of date.

        `render` must depend only on `key`, on the problems, and on that problem's boards or, if `problem` is
        None, all boards.
        """
        started = time.monotonic()
        with self._lock:
            generation, is_settled = self._generation, not self._commits_in_progress
            entry = self._entries.get(key)
        if entry and entry.checked_generation == generation and started - entry.checked_at < _MAX_AGE_S:
            return entry.document
        entry = await self._database.read(self._refresh, problem, key, render)
        if is_settled:
            entry.checked_generation, entry.checked_at = generation, started
        return entry.document

    def invalidate(self) -> None:
        """Has every document checked again. Call it when a board has changed."""
        with self._lock:
            self._generation += 1

    @contextlib.contextmanager
    def suspended(self) -> Iterator[None]:
        """Wraps a commit that changes a board. Nothing is served unchecked until the change has been seen."""
        with self._lock:
            self._generation += 1
            self._commits_in_progress += 1
        try:
            yield
        finally:
            with self._lock:
                self._commits_in_progress -= 1

    def _refresh(
        self, db: Connection, problem: str | None, key: Hashable, render: Callable[[Connection], str]
    ) -> _CacheEntry:
        query = _REVISION if problem and problem.isprintable() else _ALL_REVISIONS
        revision = tuple(db.execute(query, {"problem": problem, "now": now()}).one())
        with self._lock:
            entry = self._entries.get(key)
        if entry is None or entry.revision != revision:
            entry = _CacheEntry(Document.of(render(db)), revision)
            with self._lock, contextlib.suppress(ValueError):  # Raised if it is larger than the whole cache.
                self._entries[key] = entry
        return entry


def _size_in_bytes(entry: _CacheEntry) -> int:
    return len(entry.document.body) + 1024  # With an allowance for the key and the entry itself.
