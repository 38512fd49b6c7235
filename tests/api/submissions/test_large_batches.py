"""Batches that are read as a stream and stored in many transactions, but accepted whole or not at all."""

import asyncio
import contextlib
import json
import socket
from datetime import timedelta
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import func, select

from kerneljudge import Client, KernelJudgeError
from kerneljudge_api.db.schema import BatchStage, batches, submissions, texts
from kerneljudge_api.service import batch_intake
from kerneljudge_api.submissions import batch_storing
from kerneljudge_api.web import list_bodies
from kerneljudge_api.web.list_splitters import JsonListSplitter
from tests.support.api_harness import REQUEST, WRONG, assert_refused, bearer, started
from tests.support.harness import eventually

BODY = {"submissions": [REQUEST | {"source": f"x = {number}"} for number in range(200)]}
JSON_VALUES = st.recursive(
    st.none() | st.integers() | st.text('\\"[]{},é\n a'),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text('\\"],'), inner, max_size=3),
    max_leaves=6,
)


@pytest.fixture
def api(tmp_path, database):
    with started(tmp_path, maintainer_token="keeper") as api:
        api.headers.update(bearer("keeper"))
        yield api


def rows_of(api):
    with api.service.database.engine.connect() as db:
        return [db.scalar(select(func.count()).select_from(table)) for table in (batches, submissions, texts)]


def split(body, chunk_size):
    splitter, items = JsonListSplitter("submissions"), [b""]
    for start in range(0, len(body), chunk_size):
        first, *others = splitter.feed(body[start : start + chunk_size])
        items[-1:] = [items[-1] + first, *others]
    splitter.close()
    return [json.loads(item) for item in items if item.strip()]


@given(st.lists(JSON_VALUES, max_size=5), st.integers(1, 30), st.sampled_from([None, 1]), st.booleans())
def test_a_list_is_split_as_a_parser_would_however_it_arrives(items, chunk_size, indent, has_mark):
    text = json.dumps({"submissions": items}, indent=indent, ensure_ascii=False)
    assert split(text.encode("utf-8-sig" if has_mark else "utf-8"), chunk_size) == items


@pytest.mark.parametrize(
    "body",
    [
        *("[[1]]", "null", '{"other": [1]}', '{"submissions": {"a": 1}}', '{"submissions": [1], "more": 2}'),
        *('{"submissions": [1], "submissions": [2]}', '{"submissions": [1]', '{"submissions": [1}}'),
        '{"submissions": [1]} x',
        '{"submis sions": [1]}',
    ],
)
def test_any_other_body_is_refused(body):
    for chunk_size in (1, 100):
        with pytest.raises(KernelJudgeError, match=r"not valid JSON|The body must be"):
            split(body.encode(), chunk_size)


def test_an_item_that_is_too_large_is_rejected_on_its_own_and_a_broken_one_stores_nothing(api):
    reply = api.post(
        "/v1/batches", json={"submissions": [REQUEST | {"source": "x" * (9 << 20)}, REQUEST]}
    ).json()
    assert (reply["total"], reply["results"][0]["error"]) == (2, "The item is larger than 8 MiB.")
    before, broken = rows_of(api), json.dumps(BODY)[:-2] + ", {oops}]}"
    assert_refused(
        api.post("/v1/batches", content=broken, headers={"Content-Type": "application/json"}),
        400,
        "of item 200",
    )
    assert rows_of(api) == before


@pytest.mark.postgres_too
def test_nothing_shows_until_all_is_stored_and_a_refusal_at_the_end_leaves_nothing(api, monkeypatch):
    key, write_rows, seen = api.client.create_key("ann", max_queued=200), api.service.write_rows, []

    async def submit_before_accepting(change, *arguments):
        if change is batch_storing.accept:
            seen.append(await asyncio.to_thread(look_and_submit))
        return await write_rows(change, *arguments)

    def look_and_submit():
        with Client(api.url, key.secret) as ann:
            return list(ann.submissions()), api.worker.take(), rows_of(api)[1], ann.submit(REQUEST).status

    monkeypatch.setattr(api.service, "write_rows", submit_before_accepting)
    assert_refused(api.post("/v1/batches", json=BODY, headers=bearer(key.secret)), 429, "may have 200")
    assert (seen, rows_of(api)) == ([([], None, 200, "queued")], [0, 1, 1])


@pytest.mark.postgres_too
@pytest.mark.parametrize("is_accepted", [False, True])
def test_a_batch_whose_process_died_is_completed_or_deleted(tmp_path, database, monkeypatch, is_accepted):
    headers = {"Idempotency-Key": "once"}
    with started(tmp_path) as api, mock.patch.object(batch_intake, "_finish", mock.AsyncMock()):
        with contextlib.nullcontext() if is_accepted else mock.patch.object(batch_storing, "accept", list):
            api.post("/v1/batches", json=BODY, headers=headers)
        assert (rows_of(api), api.take()) == ([1, 200, 200], None)
    monkeypatch.setattr(batch_storing, "_ABANDONED_AFTER", dict.fromkeys(BatchStage, timedelta(0)))
    with started(tmp_path) as api:
        if is_accepted:
            eventually(lambda: api.client.queue().waiting["batch"] == 200)
        else:
            eventually(lambda: rows_of(api) == [0, 0, 0])
        monkeypatch.setattr(batch_storing, "abandoned", lambda db: [])
        assert api.post("/v1/batches", json=BODY, headers=headers).json()["total"] == 200
        assert rows_of(api) == [1, 200, 200]
        assert [job.request.source for job in api.work(lambda job: WRONG, most=2)] == ["x = 0", "x = 1"]


def test_a_large_batch_is_resumed_whole(api):
    batch = api.client.submit_batch(BODY["submissions"]).id
    api.client.cancel_batch(batch)
    assert (api.client.resume_batch(batch).finished, api.client.queue().waiting["batch"]) == (0, 200)
    assert rows_of(api) == [1, 400, 200]


def test_only_so_many_large_bodies_are_in_flight_and_one_sender_cannot_take_all_the_room(api, monkeypatch):
    monkeypatch.setattr(list_bodies, "_MAX_WAIT_S", 0.1)
    large = {"submissions": [REQUEST | {"source": "#" * 600_000}] * 2}
    keys = {name: api.client.create_key(name).secret for name in "abc"}

    def post(name, body):
        return api.post("/v1/batches", json=body, headers=bearer(keys[name]))

    def stall(stack, name):
        in_flight = api.app.state.large_bodies._in_flight.total()
        head = f"POST /v1/batches HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {keys[name]}\r\n"
        head += "Content-Type: application/x-ndjson\r\nContent-Length: 9000000\r\n\r\n"
        connection = stack.enter_context(socket.create_connection((api.base_url.host, api.base_url.port)))
        connection.sendall(head.encode() + b" " * 1_100_000)
        eventually(lambda: api.app.state.large_bodies._in_flight.total() > in_flight)
        return connection

    with contextlib.ExitStack() as stack:
        stall(stack, "a"), stall(stack, "a")
        assert [post(name, large).status_code for name in "ab"] == [503, 202]
        stall(stack, "b"), stall(stack, "b")
        assert_refused(refusal := post("c", large), 503, "Too many large batches")
        assert (refusal.headers["Retry-After"], post("c", {"submissions": [REQUEST]}).status_code) == (
            "5",
            202,
        )
    eventually(lambda: post("a", large).status_code == 202)
    monkeypatch.setattr(list_bodies, "_MAX_SILENCE_S", 0.3)
    with contextlib.ExitStack() as stack:
        assert stall(stack, "a").recv(100).startswith(b"HTTP/1.1 408")
