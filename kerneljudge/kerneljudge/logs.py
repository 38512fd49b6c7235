"""The log of a service: lines of text or of JSON, with no secret in them."""

import json
import logging
import re
from datetime import UTC, datetime

from pydantic import SecretStr

from kerneljudge.keys import SECRET
from kerneljudge.settings import Settings

_HIDDEN = "***"
_SECRETS = re.compile(rf"(?<=://)[^/\s]+(?=@)|(?<=password=)[^&\s'\"]+|{SECRET.pattern}")
_SHORTEST_SECRET = 8  # A shorter one could be a part of any word.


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


def start_logging(settings: Settings) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(Formatter(settings))
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    logging.captureWarnings(True)
    for library in ("alembic", "httpx", "rq"):
        logging.getLogger(library).setLevel(logging.WARNING)
