"""What the pages say, and who is let in. `test_pages.py` has what takes a browser."""

import html
import re
import shlex
import time
from types import SimpleNamespace
from unittest import mock

import pytest
from sqlalchemy import update

from kerneljudge import Client, Phases
from kerneljudge_api.db.schema import sign_ins
from kerneljudge_api.db.transactions import now
from kerneljudge_api.queue import fleet
from tests.support.api_harness import REQUEST, VERSIONS, WRONG, FakeWorker, accepted, bearer, refused, started
from tests.support.kernels import RELU

HTML = {"Accept": "text/html"}


@pytest.fixture
def api(tmp_path, database):
    with started(tmp_path, maintainer_token="keeper") as api:
        api.headers.update(bearer("keeper"))
        yield api


def words(api, path):
    page = api.get(path, headers=HTML).text
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", page)).split())


@pytest.mark.postgres_too
def test_a_submission_says_whether_it_is_ranked_and_why(api):
    unranked = accepted(2, ranked=False)
    expected = {
        api.judged(accepted(3), submitter="a"): "Rank 1 of 2. It is its submitter's best on NVIDIA H100.",
        api.judged(accepted(1), submitter="b"): "Not on the board. A board has one entry for each submitter",
        api.judged(accepted(2), submitter="b"): "Rank 2 of 2.",
        api.judged(WRONG): "Not ranked. Only accepted submissions",
        api.judged(accepted(2), compete=False): "Not ranked. Its submitter asked",
        api.judged(unranked, allow_tf32=True, baseline="tf32"): "Its request set: allow_tf32, baseline.",
        api.judged(unranked, problem=None, reference=RELU): "a reference of its own",
        api.judged(accepted(2, ranked=False, degenerate=True)): "A constant is the answer",
        api.judged(
            WRONG.model_copy(update={"verdict": unranked.verdict, "score": None}), mode="verify"
        ): "not timed",
        api.judged(accepted(9), again=refused("system_error")): "could not be measured a second time",
    }
    api.client.put_problem("mixed_gemm", closes_at=now())
    expected[api.judged(accepted(9))] = "Not ranked. It was sent after the problem had closed."
    for submission_id, sentence in expected.items():
        assert sentence in words(api, f"/submissions/{submission_id[:8]}")
    assert api.client.get(submission_id[:8].upper()).id == submission_id


def test_an_old_board_links_to_its_own_statement_and_an_unknown_version_is_not_found(api):
    api.judged(accepted(2))
    api.client.put_problem("mixed_gemm", f'"""The new text."""\n{RELU}')
    old = f"/problems/mixed_gemm?version={VERSIONS['mixed_gemm']}"
    assert f'href="{old}">Statement of this version' in api.get("/boards/mixed_gemm").text
    assert ["The new text." in words(api, path) for path in (old, "/problems/mixed_gemm")] == [False, True]
    assert re.search(
        r"Version \d{4}-\S+ \d\d:\d\d \d{4}-\S+ \d\d:\d\d \(current\)", words(api, "/boards/mixed_gemm")
    )
    assert "has no version 'bogus'" in words(api, "/boards/mixed_gemm?version=bogus")


@pytest.mark.postgres_too
def test_filters_take_any_case_and_other_parameters_are_ignored(api):
    sent = api.judged(WRONG, submitter="Émile", tags=["Run-7"])
    for query in ("submitter=émile", "problem=MIXED_GEMM&tag=run-7", "verdict=Wrong_Answer&fbclid=1"):
        assert sent[:8] in words(api, f"/submissions?{query}"), query
    assert "No submissions match." in words(api, "/submissions?submitter=mile")
    assert [one.name for one in api.client.problems("_GEMM int8")] == ["int8_gemm"]
    assert api.client.problems("%") == []


def test_the_queue_says_what_each_job_waits_for_and_which_worker_was_lost(api):
    with mock.patch.object(fleet, "time", SimpleNamespace(monotonic=lambda: time.monotonic() - 300)):
        FakeWorker(api, "gone", "NVIDIA H200").heartbeat()
        FakeWorker(api, "stopped").heartbeat(state="stopped")
    with Client(api.url, api.client.create_key("spent", gpu_s_per_day=1).secret) as spent:
        spent.submit_batch([REQUEST, REQUEST | {"source": "y = 2"}])
    api.worker.answer(api.take(), WRONG.model_copy(update={"phases": Phases(verify_s=60)}))
    api.worker.heartbeat(fingerprint="one")
    api.take(api.submit(submitter="running"))
    api.client.submit(REQUEST | {"submitter": "equal"})
    api.submit(submitter="next", source="z = 3")
    api.submit(submitter="particular", source="z = 4", hardware="H200")
    page = words(api, "/queue")
    for sentence in (
        r"running mixed_gemm harness NVIDIA H100 \d+ s",
        "equal mixed_gemm the result of an equal submission",
        "next mixed_gemm a free slot",
        "particular mixed_gemm a worker with H200; none is taking jobs",
        "spent mixed_gemm its key's quota of GPU time, which is spent",
        r"gone \(NVIDIA H200\) stopped responding 5 min ago",
    ):
        assert re.search(sentence, page), sentence
    assert [one.name for one in api.client.queue().lost] == ["gone"]


def test_the_reference_shows_each_bodys_fields_and_examples_that_work(api):
    page = words(api, "/docs")
    for part in (
        "timeout_s number 120 The limit on",
        "problems[].closes_at",
        "only_this boolean",
        "score_unbounded",
    ):
        assert part in page
    commands = map(
        html.unescape, re.findall(r'<div class="command"><pre>(.*?)</pre>', api.get("/docs").text, re.S)
    )
    with_body = [one for one in commands if "-d '" in one and "_ID" not in one and "/evaluate" not in one]
    assert len(with_body) == 9
    for command in with_body:
        _, _, method, url, *_, body = shlex.split(command)
        answer = api.request(method, url, content=body, headers={"Content-Type": "application/json"})
        assert (answer.is_success, '"refused"' in answer.text) == (True, False), answer.text


@pytest.mark.postgres_too
def test_a_cookie_opens_only_the_pages_and_ends_with_signing_out_or_its_time(api):
    key = api.client.create_key("ann").secret
    del api.headers["Authorization"]

    def sign_in(secret=key, target="/queue", **headers):
        return api.post("/login", data={"key": secret, "next": target}, headers=headers)

    assert [sign_in(secret).status_code for secret in ("", "wrong", "for-workers")] == [400] * 3
    assert [sign_in(Origin="http://elsewhere").status_code, sign_in("k" * 20_000).status_code] == [403, 413]
    targets = ["/queue?a=1", "//elsewhere", "/\\elsewhere", "https://elsewhere", "/\t/elsewhere"]
    assert [sign_in(target=target).headers["Location"] for target in targets] == ["/queue?a=1", *"////"]
    cookie = dict(api.cookies)
    assert (key in str(cookie), api.get("/queue").status_code) == (False, 200)
    assert {api.get("/v1/queue").status_code, api.post("/evaluate", json={}).status_code} == {401}
    api.post("/logout")
    api.cookies.update(cookie)
    assert "no longer signed in" in words(api, "/queue")
    api.cookies.clear()
    sign_in()
    with api.service.database.write_transaction() as db:
        db.execute(update(sign_ins).values(expires_at=now()))
    assert api.get("/queue").status_code == 401
    assert "Secure" in sign_in(**{"X-Forwarded-Proto": "https"}).headers["Set-Cookie"]
