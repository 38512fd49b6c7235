"""The set of keys that the API accepts, and this process's cached copy of it.

Keys have two sources: the `keys` table, and the token settings (`authenticate.load_tokens`). Both become
`Credential`s in one `KeySet`, and every request is checked against that.
"""

import hashlib
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from sqlalchemy import Connection, select

from kerneljudge.models.keys import SECRET, Role
from kerneljudge_api.db.schema import keys, state
from kerneljudge_api.db.transactions import Database
from kerneljudge_api.queue.lanes import NO_ACCOUNT, Account

KEYS_TOPIC = "keys"
"""The topic that is notified when a key is created, limited or revoked."""
_MAX_AGE_S = 1  # So this is how late a revocation can take effect, if another process made it.


@dataclass(frozen=True)
class Credential:
    """What a valid key entitles its holder to."""

    role: Role
    name: str | None = None
    """The submitter's name that it is bound to. None for a token that many share."""
    account: Account = NO_ACCOUNT
    key_id: str | None = None
    """The id of a stored key. None for a token of the settings, which has no quotas and is never listed."""
    reads_per_minute: int | None = None


@dataclass(frozen=True)
class KeySet:
    """The keys at one moment."""

    valid: Mapping[str, Credential] = field(default_factory=dict)
    """The keys that are not revoked, by the hash of their secret. So a look-up's time reveals no secret."""
    reserved_names: frozenset[str] = frozenset()
    """The names of submitters' and maintainers' keys, including revoked ones."""
    revision: int | None = None
    """The `state.keys_revision` of its stored keys. None if they have not been read."""

    def find(self, secret: str | None) -> Credential | None:
        return None if secret is None else self.valid.get(digest_of(secret))

    @cached_property
    def roles(self) -> frozenset[Role]:
        """The roles that have a valid key."""
        return frozenset(credential.role for credential in self.valid.values())

    @property
    def is_key_required(self) -> bool:
        """Whether users must present a key. Revoking the last key does not make this False again."""
        return bool(self.reserved_names) or Role.SUBMITTER in self.roles


class KeyCache:
    """This process's copy of the key set, which it checks against the database at least once a second."""

    def __init__(self, database: Database, tokens: KeySet) -> None:
        self._database = database
        self._tokens = self._keys = tokens
        self._checked_at = self._check_started_at = self._invalidated_at = -float("inf")

    async def current(self, secret: str | None) -> KeySet:
        """Returns the key set. It includes the key with that secret even if it has only just been created."""
        now = time.monotonic()
        is_fresh = self._invalidated_at < self._checked_at and now - self._checked_at < _MAX_AGE_S
        may_be_new = secret is not None and SECRET.fullmatch(secret) and not self._keys.find(secret)
        # One request checks ahead of time, so that the others need not all do so once the copy is too old.
        is_due = now - max(self._checked_at, self._check_started_at) > _MAX_AGE_S / 2
        if not is_fresh or may_be_new or is_due:
            self._check_started_at = now
            key_set = await self._database.read(self._reload, self._keys)
            if now > self._checked_at:
                self._keys, self._checked_at = key_set, now
        return self._keys

    def invalidate(self) -> None:
        self._invalidated_at = time.monotonic()

    def _reload(self, db: Connection, cached: KeySet) -> KeySet:
        if cached.revision == _read_revision(db):
            return cached
        stored = read_key_set(db)
        return KeySet(
            {**self._tokens.valid, **stored.valid},
            self._tokens.reserved_names | stored.reserved_names,
            stored.revision,
        )


def digest_of(secret: str) -> str:
    """Returns the secret's hash. A stored key has 192 random bits, so a fast hash is safe enough."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def read_key_set(db: Connection) -> KeySet:
    """Returns the keys that are stored in the database."""
    revision = _read_revision(db)
    rows = db.execute(select(keys)).all()
    valid = {
        row.digest: Credential(
            Role(row.role), row.name, Account(row.team, row.number), row.id, row.reads_per_minute
        )
        for row in rows
        if row.revoked_at is None
    }
    return KeySet(valid, frozenset(row.name for row in rows if row.role != Role.WORKER), revision)


def _read_revision(db: Connection) -> int:
    revision: int = db.execute(select(state.c.keys_revision)).scalar_one()
    return revision
