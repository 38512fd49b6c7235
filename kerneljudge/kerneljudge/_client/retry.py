"""Sending a call until it is answered."""

import logging
import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import httpx
from pydantic import ValidationError

from kerneljudge._client.calls import Call
from kerneljudge._client.transport import TIMEOUT_S, accepted
from kerneljudge._shared.logs import without_secrets
from kerneljudge.errors import KernelJudgeError, RequestRefused, ServiceUnreachable
from kerneljudge.settings import ClientSettings

T = TypeVar("T")

_log = logging.getLogger(__name__)

_RETRY_S = 300
_FIRST_CONTACT_S = 1  # A wrong address should not take minutes to show.
_SLOW_TIMEOUT_S = 600
_LONGEST_PAUSE_S = 5
_QUIET_FAILURES = 4
_PASSING = (408, 429, 502, 503, 504)


@dataclass
class Endpoint:
    """A service, and what both clients do around a request to it."""

    url: str
    token: str | None
    retry_s: float | None
    was_reached: bool = False

    @classmethod
    def of(cls, url: str | None, token: str | None, retry_s: float | None) -> "Endpoint":
        settings = ClientSettings()
        if token is None and settings.token is not None:
            token = settings.token.get_secret_value()
        return cls(url or settings.url, token, retry_s)

    def arguments(self, call: Call[Any]) -> dict[str, Any]:
        """Of httpx's `request`."""
        params = {**call.params, "wait": call.wait_s or None}
        headers = {"Content-Type": call.body is not None and call.media_type, "Idempotency-Key": call.key}
        timeout_s = call.wait_s + (_SLOW_TIMEOUT_S if call.is_slow else TIMEOUT_S)
        return {
            "method": call.method,
            "url": call.path,
            "params": {name: value for name, value in params.items() if value is not None},
            "headers": {name: value for name, value in headers.items() if value},
            "content": call.body,
            "timeout": httpx.Timeout(timeout_s, connect=10),
        }

    def read(self, call: Call[T], response: httpx.Response) -> T:
        self.was_reached = True
        try:
            return call.parse(accepted(response, self.url).content)
        except ValidationError as error:
            raise KernelJudgeError(
                f"The answer from {without_secrets(self.url)} is not what this version of kerneljudge "
                "expects. Check the address, and that both have the same version."
            ) from error

    def pauses(self) -> Callable[[KernelJudgeError], float]:
        """For one call: gives the pause before its next attempt, or raises the error if there is none."""
        failures: list[float] = []

        def pause_s(error: KernelJudgeError) -> float:
            failures.append(time.monotonic())
            pause = min(0.1 * 2 ** min(len(failures), 10), _LONGEST_PAUSE_S) * random.uniform(0.5, 1)
            if isinstance(error, RequestRefused) and error.status in _PASSING:
                pause = max(pause, error.retry_after_s or 0)
            elif isinstance(error, ServiceUnreachable) and isinstance(error.__cause__, httpx.TransportError):
                self.was_reached |= not isinstance(error.__cause__, httpx.ConnectError | httpx.ConnectTimeout)
            else:
                raise error
            default_s = _RETRY_S if self.was_reached else _FIRST_CONTACT_S
            if failures[-1] + pause - failures[0] > (default_s if self.retry_s is None else self.retry_s):
                raise error
            if len(failures) == _QUIET_FAILURES + 1:
                _log.warning("Still trying: %s", error)
            return pause

        return pause_s
