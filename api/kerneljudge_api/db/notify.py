"""Telling the other API processes on one PostgreSQL what has changed. News goes out with its commit."""

import contextlib
import logging
import secrets
import threading
from collections.abc import Callable, Collection, Iterator
from typing import Any

from sqlalchemy import Connection, Engine, func, select

_log = logging.getLogger(__name__)

EVERYTHING = "*"
_CHANNEL = "kerneljudge"
_MOST_TOPICS = 200  # A notice holds 8,000 bytes.
_LOOK_EVERY_S = 0.1


class News:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._is_on = engine.dialect.driver == "psycopg"
        self._name = secrets.token_hex(8)

    def send(self, db: Connection, topics: Collection[str]) -> None:
        if self._is_on and topics:
            words = topics if len(topics) <= _MOST_TOPICS else [EVERYTHING]
            db.execute(select(func.pg_notify(_CHANNEL, " ".join([self._name, *words]))))

    @contextlib.contextmanager
    def listening(self, hear: Callable[[list[str]], object]) -> Iterator[None]:
        """`hear` is called on another thread."""
        stopping = threading.Event()
        if self._is_on:
            threading.Thread(target=self._listen_forever, args=(hear, stopping), daemon=True).start()
        try:
            yield
        finally:
            stopping.set()

    def _listen_forever(self, hear: Callable[[list[str]], object], stopping: threading.Event) -> None:
        while not stopping.is_set():
            try:
                pooled = self._engine.raw_connection()
                connection = pooled.driver_connection
                pooled.detach()
                try:
                    self._listen(connection, hear, stopping)
                finally:
                    pooled.invalidate()
            except Exception as error:  # noqa: BLE001 - nothing may stop it
                if not stopping.wait(1):
                    _log.warning("No news of the other API processes; trying again: %s", error)

    def _listen(
        self, connection: Any, hear: Callable[[list[str]], object], stopping: threading.Event
    ) -> None:
        connection.autocommit = True
        connection.execute(f"LISTEN {_CHANNEL}")
        hear([EVERYTHING])  # Whatever was missed.
        while not stopping.is_set():
            for notice in connection.notifies(timeout=_LOOK_EVERY_S):
                sender, *topics = notice.payload.split(" ")
                if sender != self._name:
                    hear(topics)
