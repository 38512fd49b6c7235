"""The rules for running without keys: where the API may listen, and which requests it then accepts."""

import ipaddress
import re

from fastapi import Request

from kerneljudge.errors import KernelJudgeError
from kerneljudge.settings import Settings
from kerneljudge_api.auth.authenticate import load_tokens
from kerneljudge_api.auth.key_set import read_key_set
from kerneljudge_api.db.engine import open_database
from kerneljudge_api.exceptions import Forbidden

_HOST = re.compile(r"(?:\[(?P<ipv6>[^\]]+)\]|(?P<name>[^:]+))(?::\d+)?")
_PROXY_HEADERS = ("Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Real-IP")


def check_exposure(address: str, settings: Settings) -> None:
    """Refuses to listen beyond loopback unless callers need a key, since the service runs what it is sent."""
    if not (
        _is_loopback(address) or load_tokens(settings).is_key_required or _has_stored_user_keys(settings)
    ):
        raise KernelJudgeError(
            f"Refusing to listen on {address} without a token or a key: anybody who can reach it could run "
            "code here. Make a key with `kerneljudge keys create`, set KERNELJUDGE_TOKEN, "
            "or listen on 127.0.0.1."
        )


def check_keyless(request: Request) -> None:
    """Refuses a request without a key unless it came directly over loopback, to a loopback host name.

    The peer's address is not enough: a web page in the user's browser can reach loopback too, and its site
    can point its own host name there.
    """
    found = _HOST.fullmatch(request.headers.get("Host", "localhost").lower())
    host = (found["ipv6"] or found["name"]) if found else ""
    is_named_loopback = host in ("localhost", "localhost.") or _is_loopback(host)
    is_forwarded = any(name in request.headers for name in _PROXY_HEADERS)
    if not (request.client and _is_loopback(request.client.host) and is_named_loopback) or is_forwarded:
        raise Forbidden(
            "Without a key, the service answers only to localhost, 127.0.0.1 and [::1], and not through a "
            "proxy. Make a key with `kerneljudge keys create`."
        )
    check_origin(request)


def check_origin(request: Request) -> None:
    """Refuses a cross-site request.

    This is for requests that a browser could send unasked: those with no key, or with a stored password.
    """
    headers = request.headers
    has_other_origin = "Origin" in headers and headers["Origin"].partition("://")[2] != headers.get("Host")
    is_marked_cross_site = headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")
    if has_other_origin or (is_marked_cross_site and request.method != "GET"):
        raise Forbidden("Pages of other sites may not call this service.")


def _is_loopback(address: str) -> bool:
    try:
        found = ipaddress.ip_address(address)
    except ValueError:
        return False
    return (getattr(found, "ipv4_mapped", None) or found).is_loopback


def _has_stored_user_keys(settings: Settings) -> bool:
    engine = open_database(settings)
    try:
        with engine.connect() as db:
            return read_key_set(db).is_key_required
    finally:
        engine.dispose()
