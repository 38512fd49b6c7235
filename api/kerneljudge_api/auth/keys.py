"""The stored keys. A secret has 192 random bits, so a fast hash of it is as safe as a slow one."""

import hashlib
import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, insert, select, update

from kerneljudge.models.keys import PREFIX, Key, KeyRequest, NewKey, Quota, Role
from kerneljudge_api.db.schema import evaluations, keys, state, submissions
from kerneljudge_api.db.transactions import AnyRow, Database, Transaction, by_id, new_id, now
from kerneljudge_api.queue import jobs
from kerneljudge_api.queue.lanes import account_of
from kerneljudge_api.submissions import store

E, K = evaluations.c, keys.c

TOPIC = "keys"
_TRUSTED_S = 1  # Also how late a revocation can take effect, if it was not made through this process.


@dataclass(frozen=True)
class KeySet:
    revision: int = 0
    valid: Mapping[str, AnyRow] = field(default_factory=dict)
    """By their digests."""
    names: frozenset[str] = frozenset()
    """Of submitters and maintainers, with those that are revoked: revoking the last key opens nothing."""


class Keyring:
    def __init__(self, record: Database) -> None:
        self._record = record
        self._ring = KeySet()
        self._checked_at = self._doubted_at = -float("inf")

    async def current(self, digest: str | None = None) -> KeySet:
        """With that key, if it is valid now."""
        at = time.monotonic()
        is_trusted = self._doubted_at < self._checked_at and at - self._checked_at < _TRUSTED_S
        if not is_trusted or (digest is not None and digest not in self._ring.valid):
            ring = await self._record.read(read_ring, self._ring)
            if at > self._checked_at:
                self._ring, self._checked_at = ring, at
        return self._ring

    def doubt(self) -> None:
        self._doubted_at = time.monotonic()


def digest_of(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def read_ring(db: Connection, earlier: KeySet | None = None) -> KeySet:
    revision = db.execute(select(state.c.keys_revision)).scalar_one()
    if earlier is not None and earlier.revision == revision:
        return earlier
    rows = db.execute(select(keys)).all()
    names = frozenset(row.name for row in rows if row.role != Role.WORKER)
    return KeySet(revision, {row.digest: row for row in rows if row.revoked_at is None}, names)


def listed(db: Connection) -> list[Key]:
    return [Key(**row._asdict()) for row in db.execute(select(keys).order_by(K.number))]


def create(tx: Transaction, request: KeyRequest) -> NewKey:
    secret = PREFIX + secrets.token_hex(24)
    row: dict[str, Any] = request.model_dump()
    row |= {"id": new_id(), "created_at": now(), "team": request.team or request.name}
    row |= {"revoked_at": None, "gpu_s_used": 0}
    tx.db.execute(insert(keys).values(**row, digest=digest_of(secret), rate_due=0, gpu_due=0))
    _revise(tx)
    tx.note_action("create_key", row["id"], request.model_dump_json(exclude_none=True))
    return NewKey(**row, secret=secret)


def set_quota(tx: Transaction, key_id: str, quota: Quota) -> Key:
    """A limit that is given starts with a full bucket."""
    row, limits = by_id(tx.db, keys, key_id), quota.model_dump(exclude_unset=True)
    dues = {
        due: 0 for due, limit in (("rate_due", "per_minute"), ("gpu_due", "gpu_s_per_day")) if limit in limits
    }
    if limits:
        tx.db.execute(update(keys).where(K.number == row.number).values(**limits, **dues))
        tx.note_action("set_quota", key_id, quota.model_dump_json(exclude_unset=True))
    return Key(**row._asdict() | limits)


def revoke(tx: Transaction, key_id: str, *, cancel: bool = False) -> Key:
    row = by_id(tx.db, keys, key_id)
    revoked_at = row.revoked_at or now()
    tx.db.execute(update(keys).where(K.number == row.number).values(revoked_at=revoked_at))
    if cancel:
        every = tx.db.scalars(select(E.line).where(jobs.UNFINISHED).distinct())
        own = E.line.in_([line for line in every if account_of(line).key == row.number])
        store.cancel_all(tx, submissions.c.number.in_(select(E.submission).where(jobs.UNFINISHED, own)))
    _revise(tx)
    tx.note_action("revoke_key", key_id, "with its unfinished work" if cancel else "")
    return Key.model_validate(row._asdict() | {"revoked_at": revoked_at})


def _revise(tx: Transaction) -> None:
    tx.db.execute(update(state).values(keys_revision=state.c.keys_revision + 1))
    tx.topics.add(TOPIC)
