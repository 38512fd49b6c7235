"""The log of a service: lines of text or of JSON, with no secret in them."""

import contextlib
import json
import logging
import os
import queue
import re
import threading
from datetime import UTC, datetime

from pydantic import SecretStr

from kerneljudge.models.keys import SECRET
from kerneljudge.settings import Settings

_HIDDEN = "***"
_SECRETS = re.compile(rf"(?<=://)[^/\s]+(?=@)|(?<=password=)[^&\s'\"]+|{SECRET.pattern}")
_SHORTEST_SECRET = 8  # A shorter one could be a part of any word.
_MOST_WAITING = 100_000
_PARTING_S = 2


def without_secrets(text: str) -> str:
    """Keys, and the credentials in addresses."""
    return _SECRETS.sub(_HIDDEN, text)


def about(**fields: object) -> dict[str, object]:
    """For a record's `extra`."""
    return {"fields": {name: value for name, value in fields.items() if value is not None}}


class Formatter(logging.Formatter):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._is_json = settings.log_format == "json"
        tokens = [*dict(settings).values(), *settings.submitter_tokens.values()]
        secrets = [token.get_secret_value() for token in tokens if isinstance(token, SecretStr)]
        self._secrets = [secret for secret in secrets if len(secret) >= _SHORTEST_SECRET]

    def format(self, record: logging.LogRecord) -> str:
        message, fields = self._cleaned(super().format(record)), getattr(record, "fields", {})
        fields = {name: self._cleaned(v) if isinstance(v, str) else v for name, v in fields.items()}
        if not self._is_json:
            pairs = (f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in fields.items())
            return " ".join([self.formatTime(record, "%H:%M:%S"), message, *pairs])
        at = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        return json.dumps({"time": at, "level": record.levelname.lower(), "message": message, **fields})

    def _cleaned(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, _HIDDEN)
        return without_secrets(text)


class Writer(logging.Handler):
    """Writes from a thread, so that a reader who has stalled costs lines of the log and not the service."""

    def __init__(self, file: int, most_waiting: int = _MOST_WAITING) -> None:
        super().__init__()
        self._file, self._most_waiting, self._dropped = file, most_waiting, 0
        self._waiting: queue.SimpleQueue[logging.LogRecord | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._write_all, daemon=True)
        self._thread.start()

    def emit(self, record: logging.LogRecord) -> None:
        if self._waiting.qsize() >= self._most_waiting:
            self._dropped += 1
            return
        if dropped := self._dropped:
            self._dropped = 0
            said = {"msg": f"{dropped:,} lines of this log were dropped.", "levelname": "WARNING"}
            self._waiting.put(logging.makeLogRecord(said))
        self._waiting.put(record)

    def close(self) -> None:
        self._waiting.put(None)
        self._thread.join(_PARTING_S)
        super().close()

    def _write_all(self) -> None:
        for record in iter(self._waiting.get, None):
            with contextlib.suppress(Exception):  # There is nowhere to report it, as when the disk is full.
                line = f"{self.format(record)}\n".encode(errors="backslashreplace")
                while line:
                    line = line[os.write(self._file, line) :]


def start_logging(settings: Settings) -> None:
    handler = Writer(2)
    handler.setFormatter(Formatter(settings))
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    logging.captureWarnings(True)
    for library in ("alembic", "httpx", "rq"):
        logging.getLogger(library).setLevel(logging.WARNING)
