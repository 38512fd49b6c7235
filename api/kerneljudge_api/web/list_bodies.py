"""Receiving a body that lists many items, such as a batch, without holding it in memory."""

import asyncio
import contextlib
import hashlib
import os
import tempfile
from collections import Counter
from collections.abc import AsyncIterator, Hashable
from typing import IO

from fastapi import HTTPException, Request

from kerneljudge.models.batches import MAX_BATCH_ITEMS
from kerneljudge_api.exceptions import DiskFull, Unavailable
from kerneljudge_api.web.dependencies import service_of
from kerneljudge_api.web.list_splitters import JsonListSplitter, LineSplitter

_SMALL_BYTES = 1 << 20
# A file system can make the database's commit wait for all that has happened to other files. So this file is
# written out, and freed, in steps.
_SYNC_BYTES, _FREE_BYTES = 4 << 20, 16 << 20
_MAX_AT_ONCE, _MAX_OF_ONE_SENDER = 4, 2
_MAX_WAIT_S = 20  # Less than a client waits to send.
_MAX_SILENCE_S = 30


class ReceivedItems:
    """The items of a body, as their bytes in a file."""

    def __init__(self, file: IO[bytes], splitter: LineSplitter | JsonListSplitter) -> None:
        self._file, self._splitter = file, splitter
        self._starts = [0]
        self._end = self._count = self._synced = 0
        self.hash = hashlib.sha256()

    def add(self, chunk: bytes) -> None:
        """Adds the next bytes of the body."""
        self.hash.update(chunk)
        for index, piece in enumerate(self._splitter.feed(chunk)):
            if index and len(self._starts) <= MAX_BATCH_ITEMS:  # Any more can only be blank lines at the end.
                self._starts.append(self._end)
            self._end += self._file.write(piece)
            if piece and not piece.isspace():
                self._count = len(self._starts)
        self._file.flush()
        if self._end - self._synced > _SYNC_BYTES:
            os.fsync(self._file.fileno())
            self._synced = self._end

    def close(self) -> None:
        with contextlib.suppress(OSError), self._file:  # Closing tries to write what a full disk has refused.
            for size in range(self._synced - _FREE_BYTES, 0, -_FREE_BYTES):
                self._file.truncate(size)
                os.fsync(self._file.fileno())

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
        """Waits for room, of which one sender cannot take all. Raises `Unavailable` after a while."""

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
        file = tempfile.SpooledTemporaryFile(2 * _SMALL_BYTES, dir=folder)  # noqa: SIM115
        items, received = ReceivedItems(file, splitter), 0
        stack.push_async_callback(asyncio.to_thread, items.close)
        async for chunk in _chunks(request):
            if received <= _SMALL_BYTES < received + len(chunk):
                await stack.enter_async_context(request.app.state.large_bodies.admitted(sender))
            received += len(chunk)
            service.check_can_store(received)
            try:
                await asyncio.to_thread(items.add, chunk)
            except OSError:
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
