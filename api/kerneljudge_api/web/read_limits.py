"""Applying the quota on reading: one read for each GET, and more for a large response."""

from collections.abc import Hashable

from fastapi import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kerneljudge_api.auth.key_set import Credential
from kerneljudge_api.auth.read_quotas import BYTES_PER_READ
from kerneljudge_api.web.dependencies import service_of

_READER = "kerneljudge.reader"


def count_read_by_key(request: Request, credential: Credential) -> None:
    _count(request, ("key", credential.key_id), credential.reads_per_minute, "This key")


def count_read_by_visitor(request: Request) -> None:
    per_minute = service_of(request).settings.public_reads_per_minute
    _count(
        request, ("address", request.client and request.client.host), per_minute, "An address without a key"
    )


def _count(request: Request, reader: Hashable, per_minute: int | None, who: str) -> None:
    if per_minute and request.method == "GET" and _READER not in request.scope:
        service_of(request).read_quotas.take(reader, per_minute, who)
        request.scope[_READER] = reader, per_minute


class ResponseMeter:
    """Middleware that counts a response's size against the quota of its reader, if that has one."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        sent_bytes = 0

        async def count_and_send(message: Message) -> None:
            nonlocal sent_bytes
            if _READER in scope:
                reads, sent_bytes = divmod(sent_bytes + len(message.get("body", b"")), BYTES_PER_READ)
                scope["app"].state.service.read_quotas.charge(*scope[_READER], reads)
            await send(message)

        await self._app(scope, receive, count_and_send if scope.get("method") == "GET" else send)
