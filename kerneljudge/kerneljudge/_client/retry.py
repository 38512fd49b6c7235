"""Retries of HTTP calls, for the public clients and for the worker's."""

import logging
import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import httpx
from pydantic import ValidationError

from kerneljudge._client.api_call import ApiCall
from kerneljudge._client.transport import TIMEOUT_S, check_response
from kerneljudge._shared.logs import without_secrets
from kerneljudge.errors import KernelJudgeError, RequestRefused, ServiceUnreachable
from kerneljudge.settings import ClientSettings

T = TypeVar("T")

_log = logging.getLogger(__name__)

_DEFAULT_RETRY_S = 300
_FIRST_CONTACT_RETRY_S = 1  # A wrong address should not take minutes to show.
_SLOW_TIMEOUT_S = 600
_FAILURES_BEFORE_WARNING = 5
_TRANSIENT_STATUSES = (408, 429, 502, 503, 504)


class Backoff:
    """The pauses between the attempts of one call: exponential, with jitter, and at least `Retry-After`.

    `retry_for_s` is the caller's policy. Given an error, it returns for how long after the first failure the
    call may be repeated, or None if that error is final.
    """

    def __init__(
        self, retry_for_s: Callable[[KernelJudgeError], float | None], max_pause_s: float = 5
    ) -> None:
        self._retry_for_s = retry_for_s
        self._max_pause_s = max_pause_s
        self._failures = 0
        self._first_failed_at = 0.0

    def pause_s(self, error: KernelJudgeError) -> float:
        """Return the pause before the next attempt, or raise `error` if there is to be none."""
        now = time.monotonic()
        self._failures += 1
        if self._failures == 1:
            self._first_failed_at = now
        pause_s = min(0.1 * (1 << min(self._failures, 10)), self._max_pause_s) * random.uniform(0.5, 1)
        if isinstance(error, RequestRefused):
            pause_s = max(pause_s, error.retry_after_s or 0)
        limit_s = self._retry_for_s(error)
        if limit_s is None or now + pause_s - self._first_failed_at > limit_s:
            raise error
        if self._failures == _FAILURES_BEFORE_WARNING:
            _log.warning("Still trying: %s", error)
        return pause_s


def send_with_retries(
    send: Callable[[], T],
    backoff: Backoff,
    sleep: Callable[[float], object] = time.sleep,
) -> T:
    """Call `send` until it succeeds, or until the backoff gives up and raises its error."""
    while True:
        try:
            return send()
        except KernelJudgeError as error:
            sleep(backoff.pause_s(error))


@dataclass
class Endpoint:
    """A service's address and token, with all that `Client` and `AsyncClient` do around a request to it."""

    url: str
    token: str | None
    retry_s: float | None
    """How long a call is retried, or None for the default."""
    was_reached: bool = False
    """Whether a connection to the service has ever been made."""

    @classmethod
    def of(cls, url: str | None, token: str | None, retry_s: float | None) -> "Endpoint":
        """Return an endpoint, with the URL and the token taken from the settings if they are not given."""
        settings = ClientSettings()
        if token is None and settings.token is not None:
            token = settings.token.get_secret_value()
        return cls(url or settings.url, token, retry_s)

    def arguments(self, call: ApiCall[Any]) -> dict[str, Any]:
        """Return the arguments of httpx's `request` for the call."""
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

    def read(self, call: ApiCall[T], response: httpx.Response) -> T:
        """Return the parsed response, or raise the error that it holds."""
        self.was_reached = True
        try:
            return call.parse(check_response(response, self.url).content)
        except ValidationError as error:
            raise KernelJudgeError(
                f"The answer from {without_secrets(self.url)} is not what this version of kerneljudge "
                "expects. Check the address, and that both have the same version."
            ) from error

    def new_backoff(self) -> Backoff:
        """Return the backoff for one new call, with the public clients' policy."""
        return Backoff(self._retry_for_s)

    def _retry_for_s(self, error: KernelJudgeError) -> float | None:
        if isinstance(error, ServiceUnreachable) and isinstance(error.__cause__, httpx.TransportError):
            self.was_reached |= not isinstance(error.__cause__, httpx.ConnectError | httpx.ConnectTimeout)
        elif not (isinstance(error, RequestRefused) and error.status in _TRANSIENT_STATUSES):
            return None
        if self.retry_s is not None:
            return self.retry_s
        return _DEFAULT_RETRY_S if self.was_reached else _FIRST_CONTACT_RETRY_S
