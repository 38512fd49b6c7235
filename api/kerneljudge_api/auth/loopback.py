"""Where the API may listen, and whom it believes without a key."""

import ipaddress
import re

from fastapi import Request

from kerneljudge.errors import KernelJudgeError
from kerneljudge.settings import Settings
from kerneljudge_api.auth.keys import read_ring
from kerneljudge_api.auth.permissions import as_token
from kerneljudge_api.db.engine import open_database
from kerneljudge_api.exceptions import Forbidden

_HOST = re.compile(r"(?:\[(?P<six>[^\]]+)\]|(?P<name>[^:]+))(?::\d+)?")
_OF_A_PROXY = ("Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Real-IP")


def check_exposure(address: str, settings: Settings) -> None:
    """The service runs whatever it is sent, so only loopback may go without a key."""
    has_tokens = as_token(settings.token) or settings.submitter_tokens
    if not (_is_loopback(address) or has_tokens or _has_keys(settings)):
        raise KernelJudgeError(
            f"Refusing to listen on {address} without a token or a key: anybody who can reach it could run "
            "code here. Make a key with `kerneljudge keys create`, set KERNELJUDGE_TOKEN, "
            "or listen on 127.0.0.1."
        )


def check_keyless(request: Request) -> None:
    """A page in the user's browser can reach loopback too, and its site can point its own name there."""
    found = _HOST.fullmatch(request.headers.get("Host", "localhost").lower())
    host = (found["six"] or found["name"]) if found else ""
    is_named_loopback = host in ("localhost", "localhost.") or _is_loopback(host)
    is_forwarded = any(name in request.headers for name in _OF_A_PROXY)
    if not (request.client and _is_loopback(request.client.host) and is_named_loopback) or is_forwarded:
        raise Forbidden(
            "Without a key, the service answers only to localhost, 127.0.0.1 and [::1], and not through a "
            "proxy. Make a key with `kerneljudge keys create`."
        )
    check_origin(request)


def check_origin(request: Request) -> None:
    """For a request that a browser could send by itself: one without a key, or with a stored password."""
    headers = request.headers
    is_foreign = "Origin" in headers and headers["Origin"].partition("://")[2] != headers.get("Host")
    is_marked = headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")
    if is_foreign or (is_marked and request.method != "GET"):
        raise Forbidden("Pages of other sites may not call this service.")


def _is_loopback(address: str) -> bool:
    try:
        found = ipaddress.ip_address(address)
    except ValueError:
        return False
    return (getattr(found, "ipv4_mapped", None) or found).is_loopback


def _has_keys(settings: Settings) -> bool:
    engine = open_database(settings)
    try:
        with engine.connect() as db:
            return bool(read_ring(db).names)
    finally:
        engine.dispose()
