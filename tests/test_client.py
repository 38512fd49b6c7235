import http.server
import socket
import threading

import pytest

from kerneljudge import Client, RequestRefused, ServiceUnreachable


@pytest.fixture
def silent_url():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


def test_no_answer_says_how_to_start_a_service(silent_url):
    with Client(silent_url) as client, pytest.raises(ServiceUnreachable, match="kerneljudge serve"):
        client.problems()


def test_a_refusal_has_its_status_and_cause(service):
    with pytest.raises(RequestRefused, match="Did you mean 'mixed_gemm'") as refusal:
        service[1].problem("mixed")
    assert refusal.value.status == 404


def test_a_proxy_is_not_used_for_loopback(service, silent_url, monkeypatch):
    monkeypatch.setenv("http_proxy", silent_url)
    monkeypatch.setenv("no_proxy", "")
    with Client(service[0].url) as client:
        assert client.health().status == "ok"


def test_another_kind_of_server_is_named_as_such():
    class Page(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n<p>Hello")

    with http.server.HTTPServer(("127.0.0.1", 0), Page) as server:
        threading.Thread(target=server.handle_request).start()
        with pytest.raises(ServiceUnreachable, match="not a kerneljudge service"):
            Client(f"http://127.0.0.1:{server.server_port}").problems()
