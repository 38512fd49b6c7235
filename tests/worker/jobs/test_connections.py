"""The worker's HTTP connections, against servers that the test runs on loopback."""

import contextlib
import socket
import ssl
import subprocess
import threading

import pytest

from kerneljudge.errors import ServiceUnreachable
from kerneljudge_worker.jobs import connections
from kerneljudge_worker.jobs.connections import Connections

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
START_TLS = object()


@contextlib.contextmanager
def server(*scripts, tls=None):
    """Serves one connection for each script, which lists its raw replies."""
    requests, closed = [], threading.Semaphore(0)

    def serve():
        for script in scripts:
            connection = listener.accept()[0]
            with contextlib.suppress(OSError):
                for reply in script:
                    if reply is START_TLS:
                        connection = tls.wrap_socket(connection, server_side=True)
                    else:
                        requests.append(connection.recv(9999).decode())
                        connection.sendall(reply)
            connection.close()
            closed.release()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield listener.getsockname()[1], requests, closed


def post(pool):
    return pool.request("POST", "/route", b"{}", 30).body


def test_a_connection_is_used_again_and_replaced_once_the_other_end_has_closed_it():
    chunked = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\no\r\n1\r\nk\r\n0\r\n\r\n"
    with server([OK, chunked], [b"HTTP/1.0 200 OK\r\n\r\nok"], [OK[:-1]], [b"no HTTP"]) as (
        port,
        requests,
        closed,
    ):
        pool = Connections(f"http://127.0.0.1:{port}/prefix/", "key", {})
        assert (post(pool), post(pool), closed.acquire(), post(pool)) == (b"ok", b"ok", True, b"ok")
        for _ in range(2):
            with pytest.raises(ServiceUnreachable, match="No answer"):
                post(pool)
    assert requests[0].startswith("POST /prefix/route HTTP/1.1\r\n")
    assert "Authorization: Bearer key\r\n" in requests[0]


def test_tls_is_verified_and_a_proxy_of_the_environment_is_used(tmp_path, monkeypatch):
    pem, name = tmp_path / "server.pem", "api.invalid"
    make = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name}"
    make += f" -keyout {pem} -out {pem}"
    names = ["-addext", f"subjectAltName=DNS:{name},IP:127.0.0.1"]
    subprocess.run(["openssl", *make.split(), *names], check=True, capture_output=True)
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(pem)
    scripts = [START_TLS], [START_TLS, OK], [OK], [b"HTTP/1.1 200 OK\r\n\r\n", START_TLS, OK]
    with server(*scripts, tls=tls) as (port, requests, _):
        with pytest.raises(ServiceUnreachable, match="certificate"):
            post(Connections(f"https://127.0.0.1:{port}", "key", {}))
        monkeypatch.setenv("SSL_CERT_FILE", str(pem))
        for variable in ("http_proxy", "https_proxy"):
            monkeypatch.setenv(variable, f"http://user:word@127.0.0.1:{port}")
        monkeypatch.setenv("no_proxy", "other.invalid")
        for url in (f"https://127.0.0.1:{port}", f"http://{name}", f"https://{name}"):
            assert post(Connections(url, "key", {})) == b"ok"
    targets = ["POST /route", f"POST http://{name}/route", f"CONNECT {name}:443", "POST /route"]
    assert [request.partition(" HTTP/")[0] for request in requests] == targets
    assert ["Proxy-Authorization: Basic" in request for request in requests] == [False, True, True, False]
    assert connections._proxy_for(connections.httpx.URL("https://other.invalid")) is None
