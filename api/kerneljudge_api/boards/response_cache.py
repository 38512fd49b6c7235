"""Boards as finished answers, so that a poll seldom costs more than a look-up in memory."""

import contextlib
import hashlib
import time
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass

from sqlalchemy import Connection, bindparam, func, select

from kerneljudge_api.boards.lru import Memo
from kerneljudge_api.db.schema import shown
from kerneljudge_api.db.transactions import Database

_TRUSTED_S = 1  # Also how late another process's change can show, if the news of it is lost.
_ALL_REVISIONS = select(func.sum(shown.c.revision))  # They only rise, so the sum changes whenever one does.
_REVISION = _ALL_REVISIONS.where(shown.c.problem == bindparam("problem"))


@dataclass(frozen=True)
class Document:
    body: bytes
    etag: str

    @classmethod
    def of(cls, text: str) -> "Document":
        body = text.encode(errors="replace")
        return cls(body, f'"{hashlib.sha256(body).hexdigest()[:32]}"')


@dataclass
class _Kept:
    document: Document
    checked: tuple[int, float] = (-1, 0)
    """The generation and the time at which its revision was last seen."""


class Documents:
    def __init__(self, record: Database) -> None:
        self._record = record
        self._memo = Memo(64 << 20)  # In bytes.
        self._generation = 0  # Odd while a change is being committed.

    async def get(self, problem: str | None, key: Hashable, write: Callable[[Connection], str]) -> Document:
        """`write` depends on nothing but `key` and that problem's boards, or without one all boards."""
        generation, at = self._generation, time.monotonic()
        kept = self._memo.peek(key)
        if isinstance(kept, _Kept) and kept.checked[0] == generation and at - kept.checked[1] < _TRUSTED_S:
            return kept.document

        def look(db: Connection) -> _Kept:
            revision = db.scalar(_REVISION, {"problem": problem}) if problem else db.scalar(_ALL_REVISIONS)
            return self._memo.get(key, revision, lambda: _Kept(Document.of(write(db))), _weight)

        kept = await self._record.read(look)
        if generation % 2 == 0:
            kept.checked = generation, at
        return kept.document

    def doubt(self) -> None:
        """After another process has changed a board."""
        self._generation += 2

    @contextlib.contextmanager
    def doubted(self) -> Iterator[None]:
        """Around a commit that changes a board. No poll is answered from memory until it has been seen."""
        self._generation += 1
        try:
            yield
        finally:
            self._generation += 1


def _weight(kept: _Kept) -> int:
    return len(kept.document.body) + 1024
