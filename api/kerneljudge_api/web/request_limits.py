"""How much of a request is read. Each limit is checked as the bytes arrive."""

import asyncio
import re
from collections.abc import Awaitable, Callable

from fastapi import HTTPException, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from kerneljudge.models.batches import JSON_LINES, MAX_BATCH_BYTES, MAX_BATCH_ITEMS
from kerneljudge.models.submissions import MAX_SOURCE_CHARS

MAX_HEAD_BYTES = 64 << 10
MAX_BODY_BYTES = 8 << 20
MAX_DEPTH = 32
MAX_VALUES = 100_000
MAX_BATCH_VALUES = 1_000_000
LINES_TYPES = (JSON_LINES, "application/jsonl")

_NOT_STRUCTURE = bytes(set(range(256)) - set(b"[]{},"))
_CONTINUATIONS = bytes(range(0x80, 0xC0))
_LONGEST_TEXT = MAX_SOURCE_CHARS + 100_000  # Nearer to its limit, a field is refused by its name.
_JSON_TYPE = re.compile(r"application/([\w.-]+\+)?json")
_TOO_MANY = f"A batch has from 1 to {MAX_BATCH_ITEMS:,} submissions, and this one has more."


class Shape:
    """Follows JSON through its pieces without parsing it: parsed, it can take thirty times its size."""

    def __init__(self, *, is_batch: bool = False) -> None:
        self._is_batch = is_batch
        self._most_values = MAX_BATCH_VALUES if is_batch else MAX_VALUES
        self._held = b""
        self._is_in_text = False
        self._depth = self._values = self._items = self._text_chars = 0

    def feed(self, piece: bytes) -> None:
        plain = (self._held + piece).replace(b"\\\\", b"_").replace(b'\\"', b"_")
        self._held = b"\\" if plain.endswith(b"\\") else b""
        parts = plain.removesuffix(self._held).split(b'"')
        self._follow(b"".join(parts[self._is_in_text :: 2]).translate(None, _NOT_STRUCTURE))
        if self._is_in_text:
            self._lengthen(parts[0])
        if len(parts) > 1:
            self._is_in_text ^= len(parts) % 2 == 0
            self._text_chars = 0
            self._lengthen(parts[-1] if self._is_in_text else b"")

    def _follow(self, marks: bytes) -> None:
        for mark in marks.decode():
            self._depth += (mark in "[{") - (mark in "]}")
            self._values += 1
            self._items += mark == "," and self._depth == 2
            if self._depth > MAX_DEPTH:
                raise HTTPException(400, f"This is not valid JSON here: it is nested over {MAX_DEPTH} deep.")
            if self._is_batch and self._items >= MAX_BATCH_ITEMS:
                raise HTTPException(422, _TOO_MANY)
            if self._values > self._most_values:
                raise HTTPException(413, f"The JSON has more than {self._most_values:,} values.")

    def _lengthen(self, text: bytes) -> None:
        """By no more than its characters. In a batch, a long field is the fault of its item alone."""
        if not self._is_batch:
            self._text_chars += len(text.translate(None, _CONTINUATIONS + b"\\")) - 5 * text.count(b"\\u")
            if self._text_chars > _LONGEST_TEXT:
                raise HTTPException(422, f"A field can have at most {MAX_SOURCE_CHARS} characters.")


class _Lines:
    def __init__(self) -> None:
        self._breaks = 0

    def feed(self, piece: bytes) -> None:
        """Blank lines at the end are no items."""
        if (filled := piece.rstrip()) and self._breaks + filled.count(b"\n") >= MAX_BATCH_ITEMS:
            raise HTTPException(422, _TOO_MANY)
        self._breaks += piece.count(b"\n")


class BodyLimit:
    """Reads no byte of a body until `admit` has passed its sender, and none after one that is too many."""

    def __init__(self, app: ASGIApp, admit: Callable[[Request], Awaitable[object]]) -> None:
        self._app = app
        self._admit = admit

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] != "POST":
            return await self._app(scope, receive, send)
        return await self._app(scope, _Body(Request(scope), receive, self._admit).receive, send)


class _Body:
    def __init__(
        self, request: Request, receive: Receive, admit: Callable[[Request], Awaitable[object]]
    ) -> None:
        self._request, self._receive, self._admit = request, receive, admit
        self._type = request.headers.get("Content-Type", "").partition(";")[0].strip().lower()
        is_batch = request.scope["path"] == "/v1/batches"
        self._most = MAX_BATCH_BYTES if is_batch else MAX_BODY_BYTES
        self._types = ("application/json", JSON_LINES) if is_batch else ("application/json",)
        is_lines = is_batch and self._type in LINES_TYPES
        self._is_of_known_type = is_lines or bool(_JSON_TYPE.fullmatch(self._type))
        self._shape = _Lines() if is_lines else Shape(is_batch=is_batch)
        self._received: int | None = None

    async def receive(self) -> Message:
        if self._received is None:
            self._received = 0
            await self._admit(self._request)
            self._check(int(self._request.headers.get("Content-Length", 0)), is_whole=True)
        message = await self._receive()
        self._received += len(piece := message.get("body", b""))
        self._check(self._received, is_whole=not message.get("more_body"))
        self._shape.feed(piece)
        return message

    def _check(self, size: int, *, is_whole: bool) -> None:
        if size > self._most:
            raise HTTPException(413, f"The body is larger than {self._most >> 20} MiB.")
        if size and is_whole and not self._is_of_known_type:  # A page can send no JSON type without asking.
            raise HTTPException(415, f"Send the body with Content-Type: {' or '.join(self._types)}.")


class HeadLimit(HttpToolsProtocol):
    """uvicorn's fast parser would keep an address or a header of any length."""

    _head_bytes: int | None = 0
    """None while a body is arriving."""

    def data_received(self, data: bytes) -> None:
        if self._head_bytes is not None:
            self._head_bytes += len(data)
        super().data_received(data)
        if (self._head_bytes or 0) > MAX_HEAD_BYTES and not self.transport.is_closing():
            self._refuse(self.transport)

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        if len(self.url) + sum(len(name) + len(value) for name, value in self.headers) > MAX_HEAD_BYTES:
            self._refuse(self.transport)
            raise ValueError("the head is too large")  # Which stops the parser.
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        super().on_message_complete()

    def _refuse(self, transport: asyncio.Transport) -> None:
        body = '{"type":"about:blank","title":"Request Header Fields Too Large","status":431,"detail":'
        body += f'"The address and the headers are larger than {MAX_HEAD_BYTES >> 10} KiB."}}'
        head = "HTTP/1.1 431 Request Header Fields Too Large\r\nContent-Type: application/problem+json\r\n"
        transport.write(f"{head}Content-Length: {len(body)}\r\nConnection: close\r\n\r\n{body}".encode())
        transport.close()
