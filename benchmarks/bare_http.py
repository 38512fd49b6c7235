"""The two ends of a load test: a cheap HTTP client, and an empty FastAPI service to compare with."""

import asyncio
import re
import socket
from collections import defaultdict
from typing import NamedTuple

import uvicorn
from fastapi import FastAPI


class Reply(NamedTuple):
    """An HTTP response."""

    status: int
    head: bytes
    body: bytes


class Connection:
    """One HTTP connection to a local port. httpx would use more CPU than the service under test."""

    def __init__(self, port: int) -> None:
        self._port = port
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None

    async def request(self, method: str, path: str, body: bytes = b"", header: str = "Accept: */*") -> Reply:
        reader, writer = self._streams = self._streams or await asyncio.open_connection(
            "127.0.0.1", self._port
        )
        framing = f"Content-Type: application/json\r\nContent-Length: {len(body)}"
        writer.write(
            f"{method} {path} HTTP/1.1\r\nHost: 127.0.0.1\r\n{framing}\r\n{header}\r\n\r\n".encode() + body
        )
        head = await reader.readuntil(b"\r\n\r\n")
        length = re.search(rb"content-length: (\d+)", head)
        reply = Reply(int(head[9:12]), head, await reader.readexactly(int(length[1])) if length else b"")
        if reply.status >= 400:
            raise SystemExit(f"{method} {path}: {reply.status} {reply.body!r}")
        return reply

    def close(self) -> None:
        if self._streams:
            self._streams[1].close()


def serve_empty(listener: socket.socket) -> None:
    """Serves a route that does nothing, and a pair of routes for a minimal long poll."""
    app, events = FastAPI(), defaultdict(asyncio.Event)

    @app.api_route("/empty", methods=["GET", "POST"])
    async def empty() -> None:
        return None

    @app.get("/event/{name}")
    async def wait(name: str) -> None:
        await events[name].wait()

    @app.post("/event/{name}")
    async def set_event(name: str) -> None:
        events[name].set()

    uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_keep_alive=75)).run([listener])
