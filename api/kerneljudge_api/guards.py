"""Who may call, where the API may listen, and how much it reads."""

import ipaddress
import secrets
from collections.abc import Awaitable, Callable
from typing import Annotated

from fastapi import Depends, HTTPException
from fastapi.security import HTTPAuthorizationCredentials, HTTPBasic, HTTPBasicCredentials, HTTPBearer
from pydantic import SecretStr
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kerneljudge.errors import KernelJudgeError
from kerneljudge.settings import Settings

MAX_BODY_BYTES = 8 << 20

_Credentials = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]
_Login = Annotated[HTTPBasicCredentials | None, Depends(HTTPBasic(auto_error=False))]


def requiring(token: SecretStr, variable: str) -> Callable[[_Credentials], Awaitable[None]]:
    expected = token.get_secret_value().encode()

    async def check(given: _Credentials) -> None:
        if given is None or not secrets.compare_digest(given.credentials.encode(), expected):
            cause = "missing" if given is None else "wrong"
            detail = f"The token is {cause}. Send the value of {variable} as 'Authorization: Bearer TOKEN'."
            raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})

    return check


def requiring_also_by_url(token: SecretStr, variable: str) -> Callable[..., Awaitable[None]]:
    """For clients that take nothing but a URL: they send the password in `http://name:TOKEN@host`."""
    check_token = requiring(token, variable)

    async def check(bearer: _Credentials, login: _Login) -> None:
        if login is not None:
            bearer = HTTPAuthorizationCredentials(scheme="Basic", credentials=login.password)
        await check_token(bearer)

    return check


def check_exposure(address: str, settings: Settings) -> None:
    """The service runs whatever it is sent, so only loopback may go without a token."""
    if settings.token is None and not ipaddress.ip_address(address).is_loopback:
        raise KernelJudgeError(
            f"Refusing to listen on {address} without a token: anybody who can reach it could run code here. "
            "Set KERNELJUDGE_TOKEN, or listen on 127.0.0.1."
        )


class BodyLimit:
    """Stops reading a body as soon as it is known to be too large."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        declared, received = int(Headers(scope=scope).get("content-length", 0)), 0

        async def limited() -> Message:
            nonlocal received
            if declared <= MAX_BODY_BYTES:
                message = await receive()
                received += len(message.get("body", b""))
                if received <= MAX_BODY_BYTES:
                    return message
            raise HTTPException(413, f"The body is larger than {MAX_BODY_BYTES >> 20} MiB.")

        return await self._app(scope, limited, send)
