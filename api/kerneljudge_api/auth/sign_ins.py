"""Signing a browser in and out. Its cookie stands for a key, and opens only the pages."""

import secrets
from datetime import timedelta

from sqlalchemy import Connection, delete, insert, select

from kerneljudge_api.auth.key_set import digest_of
from kerneljudge_api.db.schema import sign_ins
from kerneljudge_api.db.transactions import Transaction, now

LIFETIME = timedelta(days=30)
_MAX_PER_KEY = 1000

Row = sign_ins.c


def start(tx: Transaction, secret: str) -> str:
    """Stores a sign-in with that key, and returns its cookie's value. The key's oldest may have to go."""
    cookie, key_digest = secrets.token_urlsafe(32), digest_of(secret)
    of_key = select(Row.digest).where(Row.key_digest == key_digest).order_by(Row.expires_at.desc())
    is_surplus = Row.digest.in_(of_key.offset(_MAX_PER_KEY - 1))
    tx.db.execute(delete(sign_ins).where(is_surplus | (Row.expires_at <= now())))
    row = {"digest": digest_of(cookie), "key_digest": key_digest, "expires_at": now() + LIFETIME}
    tx.db.execute(insert(sign_ins), row)
    return cookie


def end(tx: Transaction, cookie: str) -> None:
    tx.db.execute(delete(sign_ins).where(Row.digest == digest_of(cookie)))


def key_digest_of(db: Connection, cookie: str) -> str | None:
    """Returns the hash of the key that the cookie stands for, or None if it is unknown or has expired."""
    query = select(Row.key_digest).where(Row.digest == digest_of(cookie), Row.expires_at > now())
    found: str | None = db.scalar(query)
    return found
