"""The HTTP transport to the API, which turns httpx's errors and the API's into ours."""

import contextlib
import math
import ssl
from collections.abc import Iterator
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

import httpx

from kerneljudge._shared.logs import without_secrets
from kerneljudge.errors import KernelJudgeError, RequestRefused, ServiceUnreachable

TIMEOUT_S = 30
_LOOPBACK = ("127.0.0.1", "::1", "localhost")


def httpx_options(url: str, token: str | None) -> dict[str, Any]:
    """Validate the URL and the token, and return the arguments for either of httpx's clients."""
    if not url.startswith(("http://", "https://")):
        raise KernelJudgeError(
            f"The service's URL must start with http:// or https://, not {url.rpartition('@')[2]!r}."
        )
    if token and not (token.isascii() and token.isprintable()):
        raise KernelJudgeError("The token is not valid: it has a line break, or is not ASCII.")
    try:
        is_local = httpx.URL(url).host in _LOOPBACK  # A proxy in the environment cannot reach it.
    except (httpx.InvalidURL, UnicodeError) as error:
        raise KernelJudgeError(f"The service's URL is not valid: {error}") from error
    return {
        "base_url": url,
        "headers": {"Authorization": f"Bearer {token.strip()}"} if token else {},
        "trust_env": not is_local,
        "verify": _ssl_context(url),
        "limits": httpx.Limits(max_connections=None, max_keepalive_connections=64),  # Each long poll has one.
    }


def _ssl_context(url: str) -> ssl.SSLContext:
    """Return a context that trusts the certificates which SSL_CERT_FILE names, on loopback too.

    For plain HTTP it trusts none, since none is needed and they are slow to load.
    """
    if url.startswith("http://"):
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        return httpx.create_ssl_context()
    except OSError as error:
        raise KernelJudgeError(f"Cannot read the certificates that SSL_CERT_FILE names: {error}") from error


@contextlib.contextmanager
def translating_errors(url: str) -> Iterator[None]:
    """Turn httpx's errors in the block into ours: `ServiceUnreachable` if no answer came."""
    try:
        yield
    except (httpx.LocalProtocolError, UnicodeError) as error:
        raise KernelJudgeError(f"The request cannot be sent: {error}") from error
    except httpx.TransportError as error:
        raise no_answer(url, error) from error


def no_answer(url: str, cause: Exception) -> ServiceUnreachable:
    return ServiceUnreachable(
        f"No answer from {without_secrets(url)} ({str(cause) or type(cause).__name__}). Start one with "
        "`kerneljudge serve`, or name another with --url or KERNELJUDGE_URL."
    )


def check_response(response: httpx.Response, url: str) -> httpx.Response:
    """Return a successful response of a kerneljudge service, and raise for any other."""
    if not response.is_success:
        raise RequestRefused(response.status_code, _detail(response), _retry_after_s(response))
    if response.content and "json" not in response.headers.get("Content-Type", ""):
        raise ServiceUnreachable(f"What answers at {without_secrets(url)} is not a kerneljudge service.")
    return response


def _detail(response: httpx.Response) -> str:
    try:
        return str(response.json()["detail"])
    except (ValueError, KeyError, TypeError):
        return without_secrets(f"{response.url} answered {response.status_code} {response.reason_phrase}.")


def _retry_after_s(response: httpx.Response) -> float | None:
    """Return the wait that `Retry-After` asks for, which it gives as seconds or as a date."""
    text = response.headers.get("Retry-After", "")
    with contextlib.suppress(ValueError):
        return max(float(text), 0) if math.isfinite(float(text)) else None
    with contextlib.suppress(ValueError, TypeError):
        return max((parsedate_to_datetime(text) - datetime.now(UTC)).total_seconds(), 0)
    return None
