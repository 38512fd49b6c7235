"""A channel of length-prefixed JSON messages over a Unix socket, with open files attached.

It trusts nothing that it reads: sizes are capped, every message is validated, and the caller can put a
deadline on any wait.
"""

import os
import select
import socket
import struct
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

from pydantic import BaseModel, TypeAdapter, ValidationError

MAX_MESSAGE_BYTES = 16 << 20
MAX_FILES = 64
_HEADER = struct.Struct("!I")
_SLICE_S = 0.05

M = TypeVar("M")
DeadlineCheck = Callable[[], None]
"""A function that is called repeatedly during a wait, and ends the wait by raising."""


class ChannelClosed(Exception):
    """The other end has closed the channel or exited."""


class BadMessage(Exception):
    """The other end sent something outside the protocol."""


@dataclass(frozen=True)
class MessageWithFiles(Generic[M]):
    """A received message and the file descriptors that came with it."""

    message: M
    files: list[int]
    """The descriptors, which the receiver must close."""


class Channel:
    """One end of a channel."""

    def __init__(self, end: socket.socket) -> None:
        self._socket = end

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, message: BaseModel, *files: int, check_deadline: DeadlineCheck | None = None) -> None:
        body = message.model_dump_json().encode()
        rest = memoryview(_HEADER.pack(len(body)) + body)
        sent = self._retry(lambda: socket.send_fds(self._socket, [rest], files), check_deadline)
        while rest := rest[sent:]:
            sent = self._retry(lambda: self._socket.send(rest), check_deadline)

    def receive(self, schema: TypeAdapter[M], check_deadline: DeadlineCheck | None = None) -> M:
        """The next message. Any files attached to it are closed."""
        received = self.receive_with_files(schema, check_deadline)
        close_files(received.files)
        return received.message

    def receive_with_files(
        self, schema: TypeAdapter[M], check_deadline: DeadlineCheck | None = None, extra_bytes: int = 0
    ) -> MessageWithFiles[M]:
        """The next message, which may exceed the usual limit on its size by `extra_bytes`."""
        start, files, _, _ = self._retry(lambda: socket.recv_fds(self._socket, 1, MAX_FILES), check_deadline)
        try:
            (size,) = _HEADER.unpack(start + self._read(_HEADER.size - len(start), check_deadline))
            if size > MAX_MESSAGE_BYTES + extra_bytes:
                raise BadMessage(f"a message of {size} bytes")
            try:
                return MessageWithFiles(schema.validate_json(self._read(size, check_deadline)), files)
            except ValidationError as error:
                raise BadMessage("a malformed message") from error
        except BaseException:
            close_files(files)
            raise

    def has_message(self) -> bool:
        """Whether there is something to read, or the other end has closed."""
        return bool(select.select([self._socket], [], [], 0)[0])

    def finish_sending(self) -> None:
        self._socket.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        self._socket.close()

    def _read(self, size: int, check_deadline: DeadlineCheck | None) -> bytes:
        data = bytearray()
        while len(data) < size:
            chunk = self._retry(partial(self._socket.recv, min(size - len(data), 1 << 20)), check_deadline)
            if not chunk:
                raise ChannelClosed
            data += chunk
        return bytes(data)

    def _retry(self, step: Callable[[], M], check_deadline: DeadlineCheck | None) -> M:
        """Run a blocking socket operation in short slices, checking the deadline before each."""
        self._socket.settimeout(None if check_deadline is None else _SLICE_S)
        while True:
            if check_deadline is not None:
                check_deadline()
            try:
                return step()
            except TimeoutError:
                continue
            except ConnectionError as error:
                raise ChannelClosed from error


def close_files(files: list[int]) -> None:
    for file in files:
        os.close(file)
