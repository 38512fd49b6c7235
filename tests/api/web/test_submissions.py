"""The routes for submissions, over real HTTP. The test acts as the worker."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from kerneljudge import KernelJudgeError, Result, SubmissionRequest
from kerneljudge.settings import Settings
from kerneljudge_api.auth.loopback import check_exposure
from tests.support.api_harness import REQUEST, WRONG, assert_refused, started
from tests.support.harness import eventually


@pytest.fixture
def api(tmp_path, database, redis_url):
    with started(tmp_path, redis_url=redis_url) as api:
        yield api


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def idle_api(tmp_path_factory, request):
    url = request.getfixturevalue("postgres").new_database() if request.param == "postgresql" else None
    with started(tmp_path_factory.mktemp("api"), database_url=url) as api:
        yield api


def test_a_submission_can_be_cancelled_until_it_is_done(api):
    done, running, queued = api.judged(WRONG), api.take(api.submit()), api.submit()
    for submission_id in (queued, running.id, running.id):
        assert api.delete(f"/v1/submissions/{submission_id}").json()["status"] == "cancelled"
    assert api.worker.take() is None
    assert (api.worker.heartbeat(running), api.worker.answer(running, WRONG)) == ([running.id], False)
    assert api.delete(f"/v1/submissions/{done}").status_code == 409


def waiting_requests(api, submission_id, count):
    request = f"GET /v1/submissions/{submission_id}?wait=300 HTTP/1.0\r\n\r\n".encode()
    connections = [socket.create_connection((api.base_url.host, api.base_url.port), 60) for _ in range(count)]
    for connection in connections:
        connection.sendall(request)
    eventually(lambda: len(api.service.long_polls._events.get(submission_id, ())) == count)
    return connections


def status_from(connection):
    with connection, connection.makefile() as reply:
        return json.loads(reply.read().partition("\n\n")[2])["status"]


def test_waiting_requests_hold_no_thread_and_no_connection(api):
    submission_id = api.submit()
    connections = waiting_requests(api, submission_id, 200)  # Five times the threads that the server may use.
    eventually(lambda: api.service.database.engine.pool.checkedout() == 0)
    api.worker.answer(api.take(submission_id), WRONG)
    assert [status_from(connection) for connection in connections] == ["done"] * 200


def test_a_wait_that_ends_first_gives_202_for_a_post_and_200_for_a_get(api):
    posted = api.post("/v1/submissions?wait=0.1", json=REQUEST)
    assert (posted.status_code, posted.json()["result"]) == (202, None)
    got = api.get(posted.headers["Location"], params={"wait": 0.1})
    assert (got.status_code, got.json()["status"]) == (200, "queued")


def test_waiting_requests_are_answered_at_shutdown(tmp_path, database):
    with started(tmp_path) as api:
        (connection,) = waiting_requests(api, api.submit(), 1)
    assert status_from(connection) == "queued"


@pytest.mark.postgres_too
def test_an_idempotency_key_makes_a_retry_safe(api):
    def post(**fields):
        return api.post("/v1/submissions", json=REQUEST | fields, headers={"Idempotency-Key": "once"})

    with ThreadPoolExecutor(4) as pool:
        assert len({response.json()["id"] for response in pool.map(lambda _: post(), range(4))}) == 1
    assert post(source="x = 2").status_code == 409


def body(**fields):
    return json.dumps(REQUEST | fields).encode()


BAD_BODIES = {
    "mistyped problem": (body(problem="mixed-gem"), 404, "Did you mean 'mixed_gemm'?"),
    "empty source": (body(source=" \n"), 422, "source: is empty"),
    "NUL": (body(source="a\0"), 422, "NUL"),
    "lone surrogate": (body(source="\ud800"), 422, "source"),
    "long source": (body(source="#" * 1_000_001), 422, "at most 1000000 characters"),
    "huge body": (body(source="#" * (9 << 20)), 413, "8 MiB"),
    "no source": (b'{"problem": "mixed_gemm"}', 422, "send 'source', or else 'files'"),
    "no problem": (b'{"source": "x"}', 422, "exactly one of"),
    "two problems": (body(reference="x"), 422, "exactly one of"),
    "mistyped field": (body(submiter="a"), 422, "Did you mean 'submitter'?"),
    "wrong mode": (body(mode="fast"), 422, "'score' or 'verify'"),
    "NaN": (body(timeout_s=float("nan")), 422, "timeout_s"),
    "escape in a name": (body(submitter="\x1b[2J"), 422, "control character"),
    "malformed": (b'{"source": ', 400, "not valid JSON"),
    "not UTF-8": (b'{"source": "\xff"}', 400, "UTF-8"),
    "endless nesting": (b"[" * 200_000, 400, "not valid JSON"),
    "not an object": (b"[]", 422, "JSON object"),
    "nothing": (b"", 422, "JSON object"),
}


@pytest.mark.parametrize("name", BAD_BODIES)
def test_a_bad_body_is_refused_with_the_cause(idle_api, name):
    content, status, words = BAD_BODIES[name]
    response = idle_api.post("/v1/submissions", content=content, headers={"Content-Type": "application/json"})
    assert_refused(response, status, words)


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/v1/submissions/absent", 404, "no submission"),
        ("/v1/submissions/absent?wait=301", 422, "wait"),
        ("/v1/submissions/absent?wait=nan", 422, "wait"),
        ("/v1/problems/conv", 404, "'conv_relu_bias'"),
        ("/v1/leaderboards/Mixed_Gemm", 404, "'mixed_gemm'"),
        ("/v1/nothing", 404, "no route"),
    ],
)
def test_a_bad_path_is_refused_with_the_cause(idle_api, path, status, words):
    assert_refused(idle_api.get(path), status, words)


def test_a_body_of_another_type_or_of_no_stated_length_is_refused_too(idle_api):
    assert_refused(idle_api.post("/v1/submissions", data={"source": "x"}), 415, "application/json")
    assert_refused(idle_api.post("/v1/submissions", content=iter([b" " * (1 << 20)] * 9)), 413, "8 MiB")


def test_only_loopback_goes_without_a_token():
    check_exposure("127.0.0.1", Settings())
    check_exposure("::1", Settings())
    check_exposure("0.0.0.0", Settings(token="set"))
    for address in ("0.0.0.0", "::"):
        with pytest.raises(KernelJudgeError, match="KERNELJUDGE_TOKEN"):
            check_exposure(address, Settings())


def test_the_openapi_examples_are_valid(idle_api):
    post = idle_api.get("/openapi.json").json()["paths"]["/v1/submissions"]["post"]
    examples = post["requestBody"]["content"]["application/json"]["examples"]
    assert [SubmissionRequest(**example["value"]).problem for example in examples.values()] == [
        "mixed_gemm",
        None,
    ]
    assert Result(**post["responses"]["200"]["content"]["application/json"]["example"]["result"]).score == 0


@pytest.mark.postgres_too
def test_a_queued_submission_has_its_queue_position(api):
    lines = {"submissions": [REQUEST] * 1500}
    batch = api.post("/v1/batches", json=lines).json()["id"]
    first, second = api.submit(), api.submit()
    last = api.get("/v1/submissions", params={"batch": batch, "limit": 1}).json()["items"][0]["id"]
    assert [api.shown(one)["queue_position"] for one in (first, second, last)] == [1, 2, 1502]
    api.take(first)
    assert [api.shown(one)["queue_position"] for one in (first, second)] == [None, 1]
    eventually(lambda: api.shown(last)["queue_position"] == 1501)
