"""`Client` and `AsyncClient`: their errors, retries, concurrency and help."""

import asyncio
import http.server
import pickle
import pydoc
import re
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from types import SimpleNamespace

import pytest

import kerneljudge._client.sync
from kerneljudge import AsyncClient, Client, KernelJudgeError, RequestRefused, ServiceUnreachable
from kerneljudge_api.web.openapi_examples import SUBMISSION
from tests.support.api_harness import REQUEST, WRONG, started
from tests.support.harness import eventually, scripted_server


@pytest.fixture
def silent_url():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


def test_no_answer_says_how_to_start_a_service(silent_url):
    with Client(silent_url) as client, pytest.raises(ServiceUnreachable, match="kerneljudge serve"):
        client.problems()


def test_a_rejected_request_has_its_status_and_cause(service):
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


DONE = (200, SUBMISSION, {})


def evaluate_sync(url, **options):
    with Client(url, **options) as client:
        return client.evaluate(**REQUEST)


def evaluate_async(url, **options):
    async def run():
        async with AsyncClient(url, **options) as client:
            return await client.evaluate(**REQUEST)

    return asyncio.run(run())


both_clients = pytest.mark.parametrize("evaluate", [evaluate_sync, evaluate_async])


def test_both_clients_have_the_same_methods():
    assert {n for n in vars(Client) if n[0] != "_"} == {n for n in vars(AsyncClient) if n[0] != "_"}


@both_clients
def test_a_lost_answer_is_retried_with_the_same_idempotency_key(evaluate):
    queued = (202, SUBMISSION | {"status": "queued", "result": None}, {})
    with scripted_server(None, (503, {}, {}), queued, None, queued, DONE) as (url, requests):
        assert evaluate(url).result.verdict == "wrong_answer"
    assert len({request["headers"]["Idempotency-Key"] for request in requests[:3]} - {None}) == 1
    assert [request["path"] for request in requests[3:]] == [
        f"/v1/submissions/{SUBMISSION['id']}?wait=60"
    ] * 3


def test_retry_after_is_honoured_in_seconds_and_as_a_date(monkeypatch):
    pauses = []
    monkeypatch.setattr(kerneljudge._client.sync, "time", SimpleNamespace(sleep=pauses.append))
    afters = ["17", formatdate(time.time() + 200, usegmt=True), "soon"]
    with scripted_server(*((429, {}, {"Retry-After": after}) for after in afters), DONE) as (url, _):
        evaluate_sync(url)
    assert (pauses[0], 100 < pauses[1] <= 200, pauses[2] < 1) == (17, True, True)


@both_clients
def test_an_error_that_a_retry_cannot_fix_is_raised_at_once(evaluate):
    later = (429, {"detail": "Tomorrow."}, {"Retry-After": "86400"})
    with scripted_server(later, (401, {"detail": "No."}, {}), (200, {"a": 1}, {}), None) as (url, requests):
        with pytest.raises(RequestRefused, match="Tomorrow") as refusal:
            evaluate(url)
        with pytest.raises(RequestRefused, match="No"):
            evaluate(url)
        with pytest.raises(KernelJudgeError, match="same version"):
            evaluate(url)
        with pytest.raises(ServiceUnreachable):
            evaluate(url, retry_s=0)
    assert (len(requests), pickle.loads(pickle.dumps(refusal.value)).retry_after_s) == (4, 86400)


@both_clients
def test_a_wait_outlasts_a_restart_of_the_service(tmp_path, evaluate):
    with ThreadPoolExecutor(1) as pool:
        with started(tmp_path) as api:
            waiting = pool.submit(evaluate, api.url)
            eventually(lambda: api.client.queue().next and api.service.long_polls._events)
        with started(tmp_path, api.base_url.port) as api:
            assert len(api.work(lambda job: WRONG)) == 1
            assert waiting.result(60).result == WRONG


def test_evaluate_many_limits_concurrency_and_keeps_order_and_invalid_items(tmp_path, capsys):
    requests = [REQUEST | {"tags": [str(number)]} for number in range(7)]
    requests[1:3] = [REQUEST | {"source": ""}, REQUEST | {"problem": "absent"}]
    with started(tmp_path) as api, ThreadPoolExecutor(1) as pool:
        running = pool.submit(api.client.evaluate_many, iter(requests), concurrency=2, progress=True)
        for left in (5, 4, 3, 2, 1):
            eventually(lambda left=left: api.client.queue().waiting["live"] >= min(left, 2))
            assert api.client.queue().waiting["live"] <= 2
            api.work(lambda job: WRONG, most=1)
        items = running.result(60)
    assert [item.submission and item.submission.tags[0] for item in items] == ["0", None, None, *"3456"]
    assert ("is empty" in items[1].error, "no problem named" in items[2].error) == (True, True)
    assert "judged 7 of 7" in capsys.readouterr().err


def test_a_wrong_token_stops_evaluate_many_with_a_plain_error(tmp_path):
    with started(tmp_path, token="right") as api, pytest.raises(RequestRefused, match="token is missing"):
        api.client.evaluate_many([REQUEST] * 5)


def test_cancelling_the_task_cancels_its_submissions(tmp_path):
    async def run(api):
        async with AsyncClient(api.url) as client:
            task = asyncio.create_task(client.evaluate_many([REQUEST] * 9, concurrency=3))
            await asyncio.to_thread(eventually, lambda: len(api.service.long_polls._events) == 3)
            task.cancel()
            await asyncio.wait([task])
            return [one.status async for one in client.submissions()]

    with started(tmp_path) as api:
        assert asyncio.run(run(api)) == ["cancelled"] * 3


def test_ssl_cert_file_is_read_even_for_loopback(tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "absent.pem"))
    with pytest.raises(KernelJudgeError, match="SSL_CERT_FILE"):
        Client("https://localhost")


@pytest.mark.parametrize("client", [Client, AsyncClient])
def test_help_shows_each_methods_own_arguments(client):
    text = pydoc.render_doc(client, renderer=pydoc.plaintext)
    assert "*arguments" not in text
    assert re.search(
        r"get\(self, /, submission_id: str, \*, wait_s: float = 0, .*\) -> \S*Submission\n", text
    )
    assert all(method.__doc__ for method in vars(client).values() if hasattr(method, "__signature__"))


def test_a_client_reads_none_of_the_servers_settings(monkeypatch):
    monkeypatch.setenv("KERNELJUDGE_SUBMITTER_TOKENS", "not in pairs")
    with scripted_server((200, {"items": []}, {})) as (url, _), Client(url) as client:
        assert client.problems() == []
