"""A request that is too large is refused before all of it has arrived."""

import json
import socket

import pytest
from fastapi import HTTPException
from hypothesis import given
from hypothesis import strategies as st

from kerneljudge_api.web.request_limits import MAX_DEPTH, JsonScanner
from tests.support.api_harness import REQUEST, bearer, started

JSON = "Content-Type: application/json"
HUGE = "Content-Length: 200000000"
LARGE = "Content-Length: 8000000"
KEY = "Authorization: Bearer common"


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with started(tmp_path_factory.mktemp("limits"), token="common") as api:
        yield api


@pytest.mark.parametrize(
    ("path", "headers", "start", "status", "words"),
    [
        ("/v1/submissions", [JSON, LARGE], b"", 401, "missing"),
        ("/v1/jobs/outcome", [KEY, JSON, LARGE], b"", 401, "wrong"),
        ("/evaluate", [JSON, LARGE], b"", 401, "missing"),
        ("/v1/submissions", [KEY, JSON, HUGE], b"", 413, "8 MiB"),
        ("/v1/batches", [KEY, JSON, "Content-Length: 300000000"], b"", 413, "256 MiB"),
        ("/v1/submissions", [KEY, "Content-Type: text/plain", LARGE], b"", 415, "application/json"),
        ("/v1/submissions", [KEY, LARGE], b"", 415, "application/json"),
        ("/v1/submissions", [KEY, JSON, LARGE], b'{"a":' * 33, 400, "32 deep"),
        ("/evaluate", [KEY, JSON, LARGE], b"[" * 33, 400, "32 deep"),
        ("/v1/submissions", [KEY, JSON, LARGE], b'{"tags":[' + b"0," * 100_000, 413, "100,000 values"),
        ("/v1/submissions", [KEY, JSON, LARGE], b'{"source":"' + b"#" * 1_200_000, 422, "1000000 characters"),
        ("/v1/batches", [KEY, JSON, HUGE], b'{"submissions":[' + b"{}," * 10_000, 422, "10,000"),
        ("/v1/batches", [KEY, "Content-Type: application/x-ndjson", HUGE], b"{}\n" * 10_001, 422, "10,000"),
        ("/v1/submissions", ["Cookie: " + "c" * 70_000], b"", 431, "64 KiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_refusal_comes_while_the_rest_is_still_to_be_sent(api, path, headers, start, status, words):
    with socket.create_connection((api.base_url.host, api.base_url.port), 60) as connection:
        connection.sendall(
            "\r\n".join([f"POST {path} HTTP/1.1", "Host: localhost", *headers, "", ""]).encode() + start
        )
        reply = connection.recv(4096)
        while not reply.endswith(b"}"):
            reply += connection.recv(4096)
    assert (int(reply.split()[1]), words in reply.decode()) == (status, True), reply


def test_an_endless_request_line_is_cut_off(api):
    with socket.create_connection((api.base_url.host, api.base_url.port), 60) as connection:
        connection.sendall(b"GET /" + b"a" * 66_000)
        assert connection.recv(4096).startswith(b"HTTP/1.1 431")


@pytest.mark.parametrize("letter", ["#", "[", '"', "\\", "é", "中"])
@pytest.mark.parametrize("is_ascii", [True, False])
def test_the_longest_source_passes_whatever_it_is_made_of(api, letter, is_ascii):
    body = json.dumps(REQUEST | {"source": letter * 1_000_000}, ensure_ascii=is_ascii).encode()
    headers = bearer("common") | {"Content-Type": "application/json; charset=utf-8"}
    assert api.post("/v1/submissions", content=body, headers=headers).status_code == 202


def test_a_line_of_a_batch_that_is_too_deep_is_rejected_on_its_own(api):
    headers = bearer("common") | {"Content-Type": "application/x-ndjson"}
    batch = api.post("/v1/batches", content="[" * 99 + "\n" + json.dumps(REQUEST), headers=headers).json()
    assert (batch["total"], batch["finished"], "32 deep" in batch["results"][0]["error"]) == (2, 1, True)


TEXTS = st.text('\\"[]{},é', max_size=6)
VALUES = st.recursive(
    TEXTS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3)
)


def depth_of(value):
    inner = list(value.values()) if isinstance(value, dict) else value
    return 1 + max(map(depth_of, inner), default=0) if isinstance(inner, list) else 0


@given(VALUES, st.integers(1, 7))
def test_the_depth_is_exact_wherever_the_chunks_are_split(value, size):
    def feed(around):
        scanner, text = JsonScanner(), ("[" * around + json.dumps(value) + "]" * around).encode()
        for start in range(0, len(text), size):
            scanner.feed(text[start : start + size])

    feed(MAX_DEPTH - depth_of(value))
    with pytest.raises(HTTPException):
        feed(MAX_DEPTH - depth_of(value) + 1)
