"""Limits on the size and shape of a request. Each is checked as the bytes arrive, before any parsing."""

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
JSON_LINES_TYPES = (JSON_LINES, "application/jsonl")

_NOT_STRUCTURE = bytes(set(range(256)) - set(b"[]{},"))
_UTF8_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))
# A field that is only a little too long is left to validation, whose message names the field.
_MAX_STRING_CHARS = MAX_SOURCE_CHARS + 100_000
_JSON_TYPE = re.compile(r"application/([\w.-]+\+)?json")
_TOO_MANY_ITEMS = f"A batch has from 1 to {MAX_BATCH_ITEMS:,} submissions, and this one has more."
_TOO_MANY_PROBLEMS = f"One request can have at most {MAX_BATCH_ITEMS:,} problems."
_FORM_PATHS = ("/login", "/logout")
_MAX_FORM_BYTES = 16 << 10


class JsonScanner:
    """Checks the depth, the number of values and the length of strings of JSON, one chunk at a time.

    Limiting the bytes is not enough, since parsed JSON can take thirty times its size in memory, and a parser
    would allocate all that before a limit could be checked. This only tracks whether it is inside a string,
    and counts the brackets and commas outside. It leaves invalid JSON for the parser to refuse.
    """

    def __init__(self, *, is_batch: bool = False, too_many: str = _TOO_MANY_ITEMS) -> None:
        self._is_batch, self._too_many = is_batch, too_many
        self._max_values = MAX_BATCH_VALUES if is_batch else MAX_VALUES
        self._pending_backslash = b""
        self._is_in_string = False
        self._depth = self._values = self._items = self._string_chars = 0

    def feed(self, chunk: bytes) -> None:
        """Scans the next chunk. Raises `HTTPException` as soon as a limit is exceeded."""
        # Once the escapes are masked, every quote starts or ends a string. An escape may span two chunks.
        masked = (self._pending_backslash + chunk).replace(b"\\\\", b"_").replace(b'\\"', b"_")
        self._pending_backslash = b"\\" if masked.endswith(b"\\") else b""
        parts = masked.removesuffix(self._pending_backslash).split(b'"')
        outside_strings = parts[1::2] if self._is_in_string else parts[::2]
        self._count_structure(b"".join(outside_strings).translate(None, _NOT_STRUCTURE))
        if self._is_in_string:
            self._count_string(parts[0])
        if quotes := len(parts) - 1:
            self._is_in_string ^= quotes % 2 == 1
            self._string_chars = 0
            self._count_string(parts[-1] if self._is_in_string else b"")

    def _count_structure(self, marks: bytes) -> None:
        for mark in marks.decode():
            self._depth += (mark in "[{") - (mark in "]}")
            self._values += 1
            self._items += mark == "," and self._depth == 2
            if self._depth > MAX_DEPTH:
                raise HTTPException(400, f"This is not valid JSON here: it is nested over {MAX_DEPTH} deep.")
            if self._is_batch and self._items >= MAX_BATCH_ITEMS:
                raise HTTPException(422, self._too_many)
            if self._values > self._max_values:
                raise HTTPException(413, f"The JSON has more than {self._max_values:,} values.")

    def _count_string(self, text: bytes) -> None:
        """Adds part of a string to its length, never counting more characters than it has.

        A batch is not checked, since there a long field rejects only its own item.
        """
        if not self._is_batch:
            self._string_chars += len(
                text.translate(None, _UTF8_CONTINUATION_BYTES + b"\\")
            ) - 5 * text.count(b"\\u")
            if self._string_chars > _MAX_STRING_CHARS:
                raise HTTPException(422, f"A field can have at most {MAX_SOURCE_CHARS} characters.")


class _JsonLinesScanner:
    """Checks the number of items in JSON Lines, one chunk at a time."""

    def __init__(self) -> None:
        self._line_breaks = 0

    def feed(self, chunk: bytes) -> None:
        """Scans the next chunk. Blank lines at the end do not count as items."""
        if (stripped := chunk.rstrip()) and self._line_breaks + stripped.count(b"\n") >= MAX_BATCH_ITEMS:
            raise HTTPException(422, _TOO_MANY_ITEMS)
        self._line_breaks += chunk.count(b"\n")


class BodyLimit:
    """Middleware that reads none of a body until `authenticate` has passed, and stops at the first limit."""

    def __init__(self, app: ASGIApp, authenticate: Callable[[Request], Awaitable[object]]) -> None:
        self._app = app
        self._authenticate = authenticate

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] not in ("POST", "PUT"):
            return await self._app(scope, receive, send)
        if scope["path"] in _FORM_PATHS:
            return await self._app(scope, _limit_form(receive), send)
        return await self._app(scope, _CheckedBody(Request(scope), receive, self._authenticate).receive, send)


async def read_workers_body(request: Request) -> bytes:
    """Returns the body of an authenticated worker's request, which does not pass through `BodyLimit`."""
    chunks, size = [], 0
    while True:
        message = await request.receive()
        chunks.append(message.get("body", b""))
        if (size := size + len(chunks[-1])) > MAX_BODY_BYTES:
            raise HTTPException(413, f"The body is larger than {MAX_BODY_BYTES >> 20} MiB.")
        if not message.get("more_body"):
            return b"".join(chunks)


def _limit_form(receive: Receive) -> Receive:
    """Limits the body of a page's form, which anybody may send."""
    received = 0

    async def receive_within_limit() -> Message:
        nonlocal received
        message = await receive()
        if (received := received + len(message.get("body", b""))) > _MAX_FORM_BYTES:
            raise HTTPException(413, f"The form is larger than {_MAX_FORM_BYTES >> 10} KiB.")
        return message

    return receive_within_limit


class _CheckedBody:
    """The body of one request, which is checked while the application receives it."""

    def __init__(
        self, request: Request, receive: Receive, authenticate: Callable[[Request], Awaitable[object]]
    ) -> None:
        self._request, self._receive, self._authenticate = request, receive, authenticate
        self._type = request.headers.get("Content-Type", "").partition(";")[0].strip().lower()
        is_batch = request.scope["path"] == "/v1/batches"
        has_problems = request.method == "PUT"
        self._max_bytes = MAX_BATCH_BYTES if is_batch or has_problems else MAX_BODY_BYTES
        self._accepted_types = ("application/json", JSON_LINES) if is_batch else ("application/json",)
        is_json_lines = is_batch and self._type in JSON_LINES_TYPES
        self._has_accepted_type = is_json_lines or bool(_JSON_TYPE.fullmatch(self._type))
        too_many = _TOO_MANY_PROBLEMS if has_problems else _TOO_MANY_ITEMS
        scanner = JsonScanner(is_batch=is_batch or has_problems, too_many=too_many)
        self._scanner = _JsonLinesScanner() if is_json_lines else scanner
        self._received: int | None = None

    async def receive(self) -> Message:
        if self._received is None:
            self._received = 0
            await self._authenticate(self._request)
            self._check(int(self._request.headers.get("Content-Length", 0)), is_complete=True)
        message = await self._receive()
        self._received += len(chunk := message.get("body", b""))
        self._check(self._received, is_complete=not message.get("more_body"))
        self._scanner.feed(chunk)
        return message

    def _check(self, size: int, *, is_complete: bool) -> None:
        if size > self._max_bytes:
            raise HTTPException(413, f"The body is larger than {self._max_bytes >> 20} MiB.")
        # A web page cannot send a JSON type without a CORS preflight, so this also stops cross-site forms.
        if size and is_complete and not self._has_accepted_type:
            raise HTTPException(415, f"Send the body with Content-Type: {' or '.join(self._accepted_types)}.")


class HeadLimit(HttpToolsProtocol):
    """uvicorn's HTTP protocol, with a limit on the URL and headers. Its fast parser has none of its own."""

    _head_bytes: int | None = 0
    """How much of the current request's head has arrived. None while its body is arriving."""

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
            raise ValueError("the head is too large")  # This stops the parser.
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        super().on_message_complete()

    def _refuse(self, transport: asyncio.Transport) -> None:
        body = '{"type":"about:blank","title":"Request Header Fields Too Large","status":431,"detail":'
        body += f'"The URL and the headers are larger than {MAX_HEAD_BYTES >> 10} KiB."}}'
        head = "HTTP/1.1 431 Request Header Fields Too Large\r\nContent-Type: application/problem+json\r\n"
        transport.write(f"{head}Content-Length: {len(body)}\r\nConnection: close\r\n\r\n{body}".encode())
        transport.close()
