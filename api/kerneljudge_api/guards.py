"""Where the API may listen, and how much it reads."""

import ipaddress

from fastapi import HTTPException
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kerneljudge.batches import MAX_BATCH_BYTES
from kerneljudge.errors import KernelJudgeError
from kerneljudge.settings import Settings

MAX_BODY_BYTES = 8 << 20


def check_exposure(address: str, settings: Settings) -> None:
    """The service runs whatever it is sent, so only loopback may go without a token."""
    if not (settings.token or settings.submitter_tokens) and not ipaddress.ip_address(address).is_loopback:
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
        most = MAX_BATCH_BYTES if scope["path"] == "/v1/batches" else MAX_BODY_BYTES

        async def limited() -> Message:
            nonlocal received
            if declared <= most:
                message = await receive()
                received += len(message.get("body", b""))
                if received <= most:
                    return message
            raise HTTPException(413, f"The body is larger than {most >> 20} MiB.")

        return await self._app(scope, limited, send)
