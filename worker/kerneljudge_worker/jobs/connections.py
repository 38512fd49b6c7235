"""The worker's HTTP connections to the API.

A request through httpx, which the users' client has, takes more CPU time than all else that the queue does
for a verdict. So this writes each request itself, and has httptools parse the response.
"""

import base64
import contextlib
import http.client
import json
import select
import socket
import urllib.request
from collections.abc import Mapping

import httptools
import httpx

from kerneljudge._client.transport import httpx_options, no_answer


class Reply:
    """An HTTP response, which httptools fills in through the `on_` methods."""

    def __init__(self) -> None:
        self.status, self.body, self.is_complete, self.keeps_alive = 0, b"", False, False
        self.headers: dict[str, str] = {}
        """The headers, by their names in lower case."""
        self._pieces: list[bytes] = []
        self._parser = httptools.HttpResponseParser(self)

    def read_from(self, connection: socket.socket) -> None:
        while not self.is_complete and (data := connection.recv(1 << 16)):
            self._parser.feed_data(data)
        if not self.is_complete and (
            not self.status or {"content-length", "transfer-encoding"} & self.headers.keys()
        ):
            raise ConnectionError("the connection was closed")
        self.body = b"".join(self._pieces)
        del self._parser, self._pieces

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.decode("latin-1").lower()] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        self.status, self.keeps_alive = self._parser.get_status_code(), self._parser.should_keep_alive()

    def on_body(self, data: bytes) -> None:
        self._pieces.append(data)

    def on_message_complete(self) -> None:
        self.is_complete = self.status >= 200

    @property
    def detail(self) -> str:
        """The reason that an error response gives."""
        with contextlib.suppress(ValueError, KeyError, TypeError):
            return str(json.loads(self.body)["detail"])
        return f"The API's address answered with the status {self.status}."


class Connections:
    """Connections that are kept open between requests. Several threads may use it at once."""

    def __init__(self, url: str, token: str, headers: Mapping[str, str]) -> None:
        options = httpx_options(url, token)  # So that the address, key and certificates are a client's.
        self._url, self._tls = httpx.URL(url), options["verify"]
        all_headers = {"Host": self._url.netloc.decode(), "Content-Type": "application/json"}
        all_headers |= {**options["headers"], **headers}
        self._prefix = self._url.raw_path.decode().rstrip("/")
        self._proxy = _proxy_for(self._url) if options["trust_env"] else None
        if self._proxy and self._url.scheme == "http":
            self._prefix = f"http://{self._url.netloc.decode()}{self._prefix}"
            all_headers |= _proxy_headers(self._proxy)
        self._headers = "".join(f"{name}: {value}\r\n" for name, value in all_headers.items())
        self._idle: list[socket.socket] = []

    def request(self, method: str, path: str, body: bytes, timeout_s: float) -> Reply:
        """Send one request. Raises `ServiceUnreachable` if no answer comes."""
        head = f"{method} {self._prefix}{path} HTTP/1.1\r\n{self._headers}Content-Length: {len(body)}\r\n\r\n"
        connection, reply = None, Reply()
        try:
            connection = self._take_idle() or self._open(timeout_s)
            if connection.gettimeout() != timeout_s:
                connection.settimeout(timeout_s)
            connection.sendall(head.encode() + body)
            reply.read_from(connection)
        except (OSError, http.client.HTTPException, httptools.HttpParserError) as error:
            raise no_answer(str(self._url), error) from error
        finally:
            if connection and reply.is_complete and reply.keeps_alive:
                self._idle.append(connection)
            elif connection:
                connection.close()
        return reply

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _take_idle(self) -> socket.socket | None:
        with contextlib.suppress(IndexError):
            while True:
                watcher = select.poll()
                watcher.register(connection := self._idle.pop(), select.POLLIN)
                if not watcher.poll(0):
                    return connection
                connection.close()  # The other end has closed it.
        return None

    def _open(self, timeout_s: float) -> socket.socket:
        first_hop = self._proxy or self._url
        port = first_hop.port or (443 if first_hop.scheme == "https" else 80)
        opener = http.client.HTTPConnection(first_hop.host, port, timeout_s)
        if self._url.scheme == "https":
            opener = http.client.HTTPSConnection(first_hop.host, port, timeout=timeout_s, context=self._tls)
            if self._proxy:
                opener.set_tunnel(self._url.host, self._url.port or 443, _proxy_headers(self._proxy))
        opener.connect()
        connection: socket.socket = opener.sock
        return connection


def _proxy_for(url: httpx.URL) -> httpx.URL | None:
    """Return the proxy that the environment names for that address, if any."""
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(url.netloc.decode()):
        return None
    return httpx.URL(proxy if "://" in proxy else f"http://{proxy}")


def _proxy_headers(proxy: httpx.URL) -> dict[str, str]:
    credentials = base64.b64encode(f"{proxy.username}:{proxy.password}".encode()).decode()
    return {"Proxy-Authorization": f"Basic {credentials}"} if proxy.username else {}
