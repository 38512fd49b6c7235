"""Logging for the API and the workers: text or JSON lines, with secrets masked, written without blocking."""

import contextlib
import json
import logging
import os
import queue
import re
from collections.abc import Callable
from datetime import UTC, datetime
from logging.handlers import QueueHandler, QueueListener

from pydantic import SecretStr

from kerneljudge.models.keys import SECRET
from kerneljudge.settings import Settings

_MASK = "***"
_SECRET_PATTERN = re.compile(rf"(?<=://)[^/\s]+(?=@)|(?<=password=)[^&\s'\"]+|{SECRET.pattern}")
_MIN_SECRET_CHARS = 8  # Masking a shorter token would also mask parts of ordinary words.
_MAX_QUEUED_RECORDS = 100_000
_FLUSH_TIMEOUT_S = 2


def without_secrets(text: str) -> str:
    """Returns the text with API keys, and the credentials in URLs, masked."""
    return _SECRET_PATTERN.sub(_MASK, text)


def log_fields(**fields: object) -> dict[str, object]:
    """Returns the `extra` argument that attaches these fields to a log record.

    Those that are None are omitted.
    """
    return {"fields": {name: value for name, value in fields.items() if value is not None}}


class RedactingFormatter(logging.Formatter):
    """A log formatter that writes text or JSON, and masks keys, credentials and the settings' tokens."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._is_json = settings.log_format == "json"
        tokens = [*dict(settings).values(), *settings.submitter_tokens.values()]
        secrets = [token.get_secret_value() for token in tokens if isinstance(token, SecretStr)]
        self._secrets = [secret for secret in secrets if len(secret) >= _MIN_SECRET_CHARS]

    def format(self, record: logging.LogRecord) -> str:
        message, fields = self._masked(super().format(record)), getattr(record, "fields", {})
        fields = {name: self._masked(v) if isinstance(v, str) else v for name, v in fields.items()}
        if not self._is_json:
            pairs = (f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in fields.items())
            return " ".join([self.formatTime(record, "%H:%M:%S"), message, *pairs])
        at = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        return json.dumps({"time": at, "level": record.levelname.lower(), "message": message, **fields})

    def _masked(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, _MASK)
        return without_secrets(text)


class NonBlockingHandler(QueueHandler):
    """A log handler that never blocks: it queues each record for a thread to write to a file descriptor.

    If the log's reader stalls and `max_queued` records are queued, further ones are dropped. The next line
    that fits is preceded by a count of them.
    """

    def __init__(self, file: int, max_queued: int = _MAX_QUEUED_RECORDS) -> None:
        self._records: queue.SimpleQueue[logging.LogRecord] = queue.SimpleQueue()
        super().__init__(self._records)
        self._max_queued, self._dropped = max_queued, 0
        self._listener = _DescriptorListener(self._records, file, self.format)
        self._listener.start()

    def prepare(self, record: logging.LogRecord) -> logging.LogRecord:
        """Leaves formatting to the listener. Here, an error in it would print the record with its secrets."""
        return record

    def enqueue(self, record: logging.LogRecord) -> None:
        if self._records.qsize() >= self._max_queued:
            self._dropped += 1
            return
        if dropped := self._dropped:
            self._dropped = 0
            notice = {"msg": f"{dropped:,} lines of this log were dropped.", "levelname": "WARNING"}
            super().enqueue(logging.makeLogRecord(notice))
        super().enqueue(record)

    def close(self) -> None:
        self._listener.stop()
        super().close()


class _DescriptorListener(QueueListener):
    """The thread that formats queued records and writes them to a file descriptor.

    It uses no `StreamHandler`: a stalled write would hold that handler's lock, which `logging` takes at exit.
    """

    def __init__(
        self,
        records: queue.SimpleQueue[logging.LogRecord],
        descriptor: int,
        format_record: Callable[[logging.LogRecord], str],
    ) -> None:
        super().__init__(records)
        self._descriptor, self._format_record = descriptor, format_record

    def handle(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(Exception):  # There is nowhere to report it, as when the disk is full.
            line = f"{self._format_record(record)}\n".encode(errors="backslashreplace")
            while line:
                line = line[os.write(self._descriptor, line) :]

    def stop(self) -> None:
        """Waits briefly for the queued records to be written. The base class would wait for ever."""
        self.enqueue_sentinel()
        if self._thread is not None:
            self._thread.join(_FLUSH_TIMEOUT_S)


def start_logging(settings: Settings) -> None:
    """Sends this process's log records and warnings to standard error, in the format of the settings."""
    handler = NonBlockingHandler(2)
    handler.setFormatter(RedactingFormatter(settings))
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    # No line shows these, and looking them up is half of the cost of a record.
    logging._srcfile, logging.logThreads, logging.logProcesses, logging.logMultiprocessing = (
        None,
        False,
        False,
        False,
    )
    logging.captureWarnings(True)
    for library in ("alembic", "httpx", "rq"):
        logging.getLogger(library).setLevel(logging.WARNING)
