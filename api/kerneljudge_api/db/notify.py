"""Notifications between API processes that share one PostgreSQL database, through LISTEN and NOTIFY.

They are passed on in memory, and write no row.
"""

import contextlib
import logging
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from sqlalchemy import Connection, Engine, bindparam, func, select

from kerneljudge.models.base import Model
from kerneljudge.models.worker_protocol import Heartbeat

_log = logging.getLogger(__name__)

ALL_TOPICS = "*"
"""The topic which says that anything may have changed."""
_CHANNEL = "kerneljudge"
_NOTIFY = select(func.pg_notify(_CHANNEL, bindparam("payload")))
_MAX_PART_CHARS = 7900  # A payload holds at most 8,000 bytes.
_POLL_INTERVAL_S = 0.25
_MAX_SILENCE_S = 2


class Notification(Model):
    """What one API process tells the others."""

    topics: list[str] = []
    """What has changed: ids of submissions, evaluations, batches or re-scores, or words such as `queue`."""
    served_teams: list[str] = []
    """The team of each job that has started, in order."""
    heartbeats: dict[str, Heartbeat] = {}
    """The heartbeats that have arrived, by holder."""


class Notifier:
    """Sends this process's notifications, and receives those of the others. On SQLite it does nothing."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.is_enabled = engine.dialect.driver == "psycopg"
        self._sender_id = secrets.token_hex(8)
        self._heard_at = -float("inf")

    @property
    def is_up_to_date(self) -> bool:
        """Whether all that the others sent until a moment ago has arrived."""
        return not self.is_enabled or time.monotonic() - self._heard_at < _MAX_SILENCE_S

    def send(self, db: Connection, notification: Notification) -> None:
        """Adds a notification to the transaction. It is delivered if and when that commits."""
        if not self.is_enabled:
            return
        text = notification.model_dump_json(exclude_defaults=True).encode("unicode_escape").decode()
        parts = [text[start : start + _MAX_PART_CHARS] for start in range(0, len(text), _MAX_PART_CHARS)]
        for sent, part in enumerate(parts, 1):  # Those of one transaction arrive together, and in order.
            db.execute(_NOTIFY, {"payload": f"{self._sender_id} {len(parts) - sent} {part}"})

    def send_alone(self, notification: Notification) -> None:
        """Sends a notification that belongs to no write."""
        with self._engine.begin() as db:
            self.send(db, notification)

    @contextlib.contextmanager
    def listening(self, receive: Callable[[Notification], object]) -> Iterator[None]:
        """While entered, calls `receive` from a background thread for each notification."""
        stopping = threading.Event()
        if self.is_enabled:
            threading.Thread(target=self._listen_forever, args=(receive, stopping), daemon=True).start()
        try:
            yield
        finally:
            stopping.set()

    def _listen_forever(self, receive: Callable[[Notification], object], stopping: threading.Event) -> None:
        while not stopping.is_set():
            try:
                pooled = self._engine.raw_connection()
                connection = pooled.driver_connection
                pooled.detach()
                try:
                    self._listen(connection, receive, stopping)
                finally:
                    pooled.invalidate()
            except Exception as error:  # noqa: BLE001 - the listener must survive any error
                if not stopping.wait(1):
                    _log.warning(
                        "Cannot listen for the other API processes' notifications; trying again: %s", error
                    )

    def _listen(
        self, connection: Any, receive: Callable[[Notification], object], stopping: threading.Event
    ) -> None:
        parts: list[str] = []

        def add_part(message: Any) -> None:
            sender, parts_left, part = message.payload.split(" ", 2)
            if sender != self._sender_id:
                parts.append(part)
                if parts_left == "0":
                    receive(
                        Notification.model_validate_json("".join(parts).encode().decode("unicode_escape"))
                    )
                    parts.clear()

        connection.autocommit = True
        connection.execute(f"LISTEN {_CHANNEL}")
        receive(Notification(topics=[ALL_TOPICS]))  # Some may have been missed while not listening.
        while not stopping.is_set():
            connection.execute("SELECT 1")  # A connection that was cut would only seem quiet.
            self._heard_at = time.monotonic()
            for message in connection.notifies(timeout=_POLL_INTERVAL_S):
                add_part(message)
