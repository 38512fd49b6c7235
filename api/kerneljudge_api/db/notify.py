"""Notifications between API processes that share one PostgreSQL database, through LISTEN and NOTIFY.

A notification lists topics. A topic names what has changed: the id of a submission, evaluation, batch or
re-score, or a word such as `queue`.
"""

import contextlib
import logging
import secrets
import threading
from collections.abc import Callable, Collection, Iterator
from typing import Any

from sqlalchemy import Connection, Engine, func, select

_log = logging.getLogger(__name__)

ALL_TOPICS = "*"
"""The topic which says that anything may have changed."""
_CHANNEL = "kerneljudge"
_MAX_TOPICS = 200  # A notification holds at most 8,000 bytes.
_POLL_INTERVAL_S = 0.1


class Notifier:
    """Sends this process's notifications, and receives those of the others. On SQLite it does nothing."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._is_enabled = engine.dialect.driver == "psycopg"
        self._sender_id = secrets.token_hex(8)

    def send(self, db: Connection, topics: Collection[str]) -> None:
        """Adds a notification to the transaction. It is delivered if and when that commits."""
        if self._is_enabled and topics:
            sent_topics = topics if len(topics) <= _MAX_TOPICS else [ALL_TOPICS]
            db.execute(select(func.pg_notify(_CHANNEL, " ".join([self._sender_id, *sent_topics]))))

    @contextlib.contextmanager
    def listening(self, on_topics: Callable[[list[str]], object]) -> Iterator[None]:
        """While entered, calls `on_topics` from a background thread for each notification."""
        stopping = threading.Event()
        if self._is_enabled:
            threading.Thread(target=self._listen_forever, args=(on_topics, stopping), daemon=True).start()
        try:
            yield
        finally:
            stopping.set()

    def _listen_forever(self, on_topics: Callable[[list[str]], object], stopping: threading.Event) -> None:
        while not stopping.is_set():
            try:
                pooled = self._engine.raw_connection()
                connection = pooled.driver_connection
                pooled.detach()
                try:
                    self._listen(connection, on_topics, stopping)
                finally:
                    pooled.invalidate()
            except Exception as error:  # noqa: BLE001 - the listener must survive any error
                if not stopping.wait(1):
                    _log.warning(
                        "Cannot listen for the other API processes' notifications; trying again: %s", error
                    )

    def _listen(
        self, connection: Any, on_topics: Callable[[list[str]], object], stopping: threading.Event
    ) -> None:
        connection.autocommit = True
        connection.execute(f"LISTEN {_CHANNEL}")
        on_topics([ALL_TOPICS])  # Notifications may have been missed while not listening.
        while not stopping.is_set():
            for notification in connection.notifies(timeout=_POLL_INTERVAL_S):
                sender, *topics = notification.payload.split(" ")
                if sender != self._sender_id:
                    on_topics(topics)
