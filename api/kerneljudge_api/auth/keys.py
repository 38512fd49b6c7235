"""Creating, listing, limiting and revoking the keys that are stored in the database."""

import secrets
from typing import Any

from sqlalchemy import Connection, insert, select, update

from kerneljudge.models.keys import PREFIX, Key, KeyRequest, NewKey, Quota
from kerneljudge_api.auth.key_set import KEYS_TOPIC, digest_of
from kerneljudge_api.db.schema import evaluations, keys, state, submissions
from kerneljudge_api.db.transactions import Transaction, get_by_id, new_id, now
from kerneljudge_api.queue import jobs
from kerneljudge_api.queue.lanes import account_of
from kerneljudge_api.submissions import cancellation

E, K = evaluations.c, keys.c


def list_all(db: Connection) -> list[Key]:
    """Returns all stored keys, including revoked ones. The tokens of the settings are not stored."""
    return [Key(**row._asdict()) for row in db.execute(select(keys).order_by(K.number))]


def create(tx: Transaction, request: KeyRequest) -> NewKey:
    """Stores a new key, and returns it with its secret. Only the secret's hash is stored."""
    secret = PREFIX + secrets.token_hex(24)
    row: dict[str, Any] = request.model_dump()
    row |= {"id": new_id(), "created_at": now(), "team": request.team or request.name}
    row |= {"revoked_at": None, "gpu_s_used": 0}
    tx.db.execute(insert(keys).values(**row, digest=digest_of(secret), rate_due=0, gpu_due=0))
    _bump_revision(tx)
    tx.log_action("create_key", row["id"], request.model_dump_json(exclude_none=True))
    return NewKey(**row, secret=secret)


def set_quota(tx: Transaction, key_id: str, quota: Quota) -> Key:
    """Changes the limits that `quota` sets explicitly. Each of them starts with a full bucket."""
    row, limits = get_by_id(tx.db, keys, key_id), quota.model_dump(exclude_unset=True)
    refills = {
        due: 0 for due, limit in (("rate_due", "per_minute"), ("gpu_due", "gpu_s_per_day")) if limit in limits
    }
    if limits:
        tx.db.execute(update(keys).where(K.number == row.number).values(**limits, **refills))
        _bump_revision(tx)
        tx.log_action("set_quota", key_id, quota.model_dump_json(exclude_unset=True))
    return Key(**row._asdict() | limits)


def revoke(tx: Transaction, key_id: str, *, cancel: bool = False) -> Key:
    """Revokes the key. With `cancel`, also cancels the unfinished submissions that were sent with it."""
    row = get_by_id(tx.db, keys, key_id)
    revoked_at = row.revoked_at or now()
    tx.db.execute(update(keys).where(K.number == row.number).values(revoked_at=revoked_at))
    if cancel:
        lane_texts = tx.db.scalars(select(E.line).where(jobs.UNFINISHED).distinct())
        is_of_key = E.line.in_([text for text in lane_texts if account_of(text).key == row.number])
        cancellation.cancel_all(
            tx, submissions.c.number.in_(select(E.submission).where(jobs.UNFINISHED, is_of_key))
        )
    _bump_revision(tx)
    tx.log_action("revoke_key", key_id, "with its unfinished work" if cancel else "")
    return Key.model_validate(row._asdict() | {"revoked_at": revoked_at})


def _bump_revision(tx: Transaction) -> None:
    """Marks the keys as changed, so that every API process reloads them."""
    tx.db.execute(update(state).values(keys_revision=state.c.keys_revision + 1))
    tx.topics.add(KEYS_TOPIC)
