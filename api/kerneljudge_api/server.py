"""Running the application on uvicorn."""

import asyncio
import socket
import threading
import time
from typing import Any, Self, cast

import uvicorn

from kerneljudge.errors import KernelJudgeError
from kerneljudge.settings import Settings
from kerneljudge_api.app import create_app
from kerneljudge_api.auth.loopback import check_exposure
from kerneljudge_api.web.request_limits import HeadLimit
from kerneljudge_api.web.routes.jobs import WithWorkerRoutes

_KEEP_ALIVE_S = 75  # Longer than clients keep a connection, so that none is closed just as it is reused.


class _JoinedWrites:
    """A transport that sends a response's head with the start of its body, in one system call."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._head = b""

    def write(self, data: bytes) -> None:
        if not self._head and data.startswith(b"HTTP/1.1 200 "):
            self._head = data
            asyncio.get_running_loop().call_soon(self.write, b"")  # For a head that no body follows at once.
        elif data := self._head + data:
            self._head = b""
            if not self._transport.is_closing():
                self._transport.write(data)

    def close(self) -> None:
        self.write(b"")
        self._transport.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


class _Protocol(HeadLimit):
    def connection_made(self, transport: Any) -> None:
        super().connection_made(cast(asyncio.Transport, _JoinedWrites(transport)))


class _Uvicorn(uvicorn.Server):
    """A uvicorn server that answers the long polls when it shuts down, rather than waiting them out."""

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        app = self.config.app
        assert isinstance(app, WithWorkerRoutes)
        app.app.state.service.long_polls.release_all()
        await super().shutdown(sockets)


def listen(host: str, port: int, settings: Settings) -> socket.socket:
    """Returns a listening socket, if that address is safe with these settings. Port 0 picks a free port."""
    try:
        family, _, _, _, address = socket.getaddrinfo(host or "0.0.0.0", port, type=socket.SOCK_STREAM)[0]
        check_exposure(str(address[0]), settings)
        listener = socket.create_server(address, family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        raise KernelJudgeError(f"Cannot listen on {host}:{port} ({error}). Try another --port.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Avoids a 40 ms wait for each ACK.
    return listener


class ApiServer:
    """The running API, as a context manager. It serves from a thread, which leaves signals to the caller."""

    def __init__(self, settings: Settings, listener: socket.socket) -> None:
        host, port = listener.getsockname()[:2]
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        self.app = create_app(settings)
        config = uvicorn.Config(
            WithWorkerRoutes(self.app),
            http=_Protocol,
            ws="none",
            server_header=False,
            access_log=False,
            log_config=None,
            log_level="warning",
            timeout_keep_alive=_KEEP_ALIVE_S,
            timeout_graceful_shutdown=10,
        )
        self._server = _Uvicorn(config)
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        while not self._server.started:
            if not self._thread.is_alive():
                raise KernelJudgeError("The API could not start; the log above has the cause.")
            time.sleep(0.01)
        return self

    def __exit__(self, *_: object) -> None:
        self._server.should_exit = True
        self._thread.join()
