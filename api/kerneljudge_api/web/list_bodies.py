"""Receiving a body that lists many items, such as a batch, without holding it in memory."""

import asyncio
import contextlib
import hashlib
import tempfile
from collections import Counter
from collections.abc import AsyncIterator, Hashable
from typing import IO

from fastapi import HTTPException, Request

from kerneljudge_api.exceptions import DiskFull, Unavailable
from kerneljudge_api.web.dependencies import service_of
from kerneljudge_api.web.list_splitters import JsonListSplitter, LineSplitter

_SMALL_BYTES = 1 << 20
_MAX_AT_ONCE, _MAX_OF_ONE_SENDER = 4, 2
_MAX_WAIT_S = 20  # Less than a client waits to send.
_MAX_SILENCE_S = 30


class ReceivedItems:
    """The items of a body, as their bytes in a file."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._starts = [0]
        self._end = self._count = 0
        self.hash = hashlib.sha256()

    def add(self, pieces: list[bytes]) -> None:
        """Adds what a splitter has returned."""
        for index, piece in enumerate(pieces):
            if index:
                self._starts.append(self._end)
            self._end += self._file.write(piece)
            if piece and not piece.isspace():
                self._count = len(self._starts)
        self._file.flush()

    def __len__(self) -> int:
        """The number of items, without any blank ones at the end."""
        return self._count

    def size(self, position: int) -> int:
        end = self._starts[position + 1] if position + 1 < len(self._starts) else self._end
        return end - self._starts[position]

    def sizes(self) -> list[int]:
        return list(map(self.size, range(len(self))))

    def read(self, position: int) -> bytes:
        self._file.seek(self._starts[position])
        return self._file.read(self.size(position))


class LargeBodyLimit:
    """Bounds how many large bodies one process receives and stores at once. Use it on the event loop only."""

    def __init__(self) -> None:
        self._in_flight = Counter[Hashable]()
        self._changed = asyncio.Condition()

    @contextlib.asynccontextmanager
    async def admitted(self, sender: Hashable) -> AsyncIterator[None]:
        """Waits for room, which one sender cannot take all of. Raises `Unavailable` if that takes too long."""

        def has_room() -> bool:
            return self._in_flight.total() < _MAX_AT_ONCE and self._in_flight[sender] < _MAX_OF_ONE_SENDER

        try:
            async with asyncio.timeout(_MAX_WAIT_S), self._changed:
                await self._changed.wait_for(has_room)
                self._in_flight[sender] += 1
        except TimeoutError:
            raise Unavailable("Too many large batches are being stored at the moment. Try again.") from None
        try:
            yield
        finally:
            self._in_flight -= Counter([sender])
            async with self._changed:
                self._changed.notify_all()


@contextlib.asynccontextmanager
async def receive_items(
    request: Request, splitter: LineSplitter | JsonListSplitter, sender: Hashable
) -> AsyncIterator[ReceivedItems]:
    """Receives the whole body. Past its first MiB it needs room among the large ones, and goes to a file."""
    service, announced = service_of(request), int(request.headers.get("Content-Length", 0))
    service.check_can_store(2 * announced)  # The file and the database are on one disk.
    async with contextlib.AsyncExitStack() as stack:
        folder = None if service.disk.folder is None else str(service.disk.folder)
        file = stack.enter_context(tempfile.SpooledTemporaryFile(2 * _SMALL_BYTES, dir=folder))  # noqa: SIM115
        items, received = ReceivedItems(file), 0
        async for chunk in _chunks(request):
            if received <= _SMALL_BYTES < received + len(chunk):
                await stack.enter_async_context(request.app.state.large_bodies.admitted(sender))
            received += len(chunk)
            service.check_can_store(received)
            items.hash.update(chunk)
            try:
                items.add(splitter.feed(chunk))
            except OSError:
                with contextlib.suppress(OSError):  # Closing tries to write what is left.
                    file.close()
                raise DiskFull from None
        splitter.close()
        yield items


async def _chunks(request: Request) -> AsyncIterator[bytes]:
    stream = request.stream()
    while True:
        try:
            async with asyncio.timeout(_MAX_SILENCE_S):
                chunk = await anext(stream)
        except StopAsyncIteration:
            return
        except TimeoutError:
            raise HTTPException(408, f"No more of the body came for {_MAX_SILENCE_S} s.") from None
        yield chunk
