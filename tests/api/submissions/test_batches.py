"""Batches, lists and exports. The test acts as the worker."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from kerneljudge import RequestRefused
from kerneljudge.version import EVALUATOR_VERSION
from tests.support.api_harness import REQUEST, WRONG, accepted, assert_refused, on, refused, started
from tests.support.harness import eventually

LINES = {"Content-Type": "application/x-ndjson"}

pytestmark = pytest.mark.usefixtures("database")


@pytest.fixture
def api(tmp_path):
    with started(tmp_path) as api:
        yield api


def numbered(count, **fields):
    return [REQUEST | {"source": f"x = {number}", **fields} for number in range(count)]


def test_a_bad_item_is_reported_by_its_position_and_the_rest_is_judged(api):
    items = [REQUEST, REQUEST | {"problem": "mixed"}, 7, REQUEST | {"\ud800": 1}, REQUEST | {"sweep": True}]
    body = json.dumps({"submissions": [*items, REQUEST | {"source": "right"}]})
    posted = api.post("/v1/batches", content=body, headers={"Content-Type": "application/json"})
    assert (posted.status_code, posted.json()["total"], posted.json()["finished"]) == (202, 6, 4)
    api.work(lambda job: accepted(2) if job.request.source == "right" else WRONG)
    batch = api.client.batch(posted.json()["id"])
    assert [item.position for item in batch.results] == [1, 2, 3, 4, 0, 5]
    assert "Did you mean 'mixed_gemm'" in batch.results[0].error
    assert batch.results[1].error == "The item must be a JSON object."
    assert "has no sweep" in batch.results[3].error
    assert (batch.status, batch.results[5].result.speedup) == ("done", 2)
    assert batch.summary.model_dump() == {
        "verdicts": {"accepted": 1, "wrong_answer": 1},
        "rejected": 4,
        "cancelled": 0,
        "mean_score": 1,
        "best_speedup": 2,
    }


def test_a_line_that_is_not_json_is_rejected_on_its_own(api):
    good = json.dumps(REQUEST | {"source": "a\u2028b"}, ensure_ascii=False).encode()
    body = b"\xef\xbb\xbf" + b"\r\n".join([good, b"{", b'"\xff"', b"[" * 100_000, good, b""])
    batch = api.post("/v1/batches", content=body, headers=LINES).json()
    assert (batch["total"], [item["position"] for item in batch["results"]]) == (5, [1, 2, 3])
    assert all("not valid JSON" in item["error"] for item in batch["results"])


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ({"json": {"submissions": []}}, 422, "has none"),
        ({"json": {"submissions": [{}] * 10_001}}, 422, "10,000"),
        ({"content": b"{}\n" * 10_001, "headers": LINES}, 422, "10,000"),
        ({"json": [REQUEST]}, 422, '{"submissions"'),
        ({"content": b"{", "headers": {"Content-Type": "application/json"}}, 400, "not valid JSON"),
        ({"data": {"a": "b"}}, 415, "application/json"),
    ],
)
def test_a_bad_batch_is_refused_with_the_cause(api, options, status, words):
    assert_refused(api.post("/v1/batches", **options), status, words)


@pytest.mark.slow
def test_ten_thousand_are_stored_once_and_can_be_cancelled(api):
    items = numbered(10_000, source="#" * 1000)  # More than a single request may be.
    first, second = (api.client.submit_batch(items, idempotency_key="once") for _ in range(2))
    assert (first.id, api.client.queue().waiting["batch"]) == (second.id, 10_000)
    with pytest.raises(RequestRefused, match="different request"):
        api.client.submit_batch(items[:1], idempotency_key="once")
    cancelled = api.client.cancel_batch(first.id)
    assert (cancelled.status, cancelled.summary.cancelled, api.work(lambda job: WRONG)) == (
        "cancelled",
        10_000,
        [],
    )


def test_results_come_in_pages_as_they_finish(api):
    batch = api.client.submit_batch(numbered(3))
    jobs = [api.take() for _ in range(3)]
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(api.client.batch, batch.id, after=batch.cursor, wait_s=100)
        eventually(lambda: batch.id in api.service.long_polls._events)
        api.worker.answer(jobs[2], WRONG)
        page = waiting.result()
    assert (page.status, [item.position for item in page.results]) == ("running", [2])
    assert all(api.worker.answer(job, WRONG) for job in jobs[:2])
    page = api.client.batch(batch.id, after=page.cursor, limit=1)
    assert ([item.position for item in page.results], page.has_more) == ([0], True)
    assert [item.position for item in api.client.batch_results(batch.id)] == [2, 0, 1]


@pytest.mark.postgres_too
def test_resuming_runs_what_was_cancelled_or_got_no_verdict_even_after_a_restart(tmp_path):
    with started(tmp_path) as api:
        batch = api.client.submit_batch(numbered(4))
        api.work(lambda job: WRONG if job.request.source == "x = 0" else refused("system_error"), most=2)
        stopped = api.client.cancel_batch(batch.id)
        assert (stopped.status, stopped.summary.cancelled) == ("cancelled", 2)
    with started(tmp_path) as api:
        assert [api.client.resume_batch(batch.id).finished for _ in range(2)] == [1, 1]
        assert [job.request.source for job in api.work(lambda job: WRONG)] == ["x = 1", "x = 2", "x = 3"]
        assert [item.position for item in api.client.batch_results(batch.id, after=stopped.cursor)] == [
            1,
            2,
            3,
        ]
        assert api.client.batch(batch.id).summary.verdicts == {"wrong_answer": 4}
        assert api.client.cancel_batch(batch.id).status == "done"


@pytest.mark.postgres_too
def test_submissions_are_found_by_each_filter(api):
    current = {"environment": on("NVIDIA A100", evaluator=EVALUATOR_VERSION)}
    a = api.judged(accepted(2, **current), submitter="a", tags=["run", "run", "step 1"])
    b = api.judged(refused(version="old"), submitter="b", tags=["run"])
    c = api.submit(problem="softmax", submitter="a")

    def found(**filters):
        return [one.id for one in api.client.submissions(**filters)]

    assert (found(), found(submitter="a"), found(problem="softmax")) == ([c, b, a], [c, a], [c])
    assert (found(tag="run"), found(tag="run", submitter="b"), found(tag="step")) == ([b, a], [b], [])
    assert (found(verdict="accepted"), found(status="queued"), found(version="old")) == ([a], [c], [b])
    assert (found(hardware="a100"), found(hardware="A10"), found(stale=True), found(outdated=True)) == (
        [a],
        [],
        [b],
        [b],
    )
    middle = api.client.get(b).created_at
    assert (found(since=middle), found(until=middle), found(until="2001-01-01")) == ([c, b], [a], [])
    assert_refused(api.get("/v1/submissions?submiter=a"), 422, "Did you mean 'submitter'?")
    for query in (
        "verdict=good",
        "since=then",
        "since=0001-01-01T00:00%2B05:00",
        "tag=%00",
        f"cursor={10**30}",
    ):
        assert_refused(api.get(f"/v1/submissions?{query}"), 422, query.partition("=")[0])


def test_pages_skip_and_repeat_nothing_while_more_is_submitted(api):
    api.client.submit_batch(numbered(5, tags=["t"]))
    seen, cursor = [], None
    for _ in range(3):
        page = api.client.submission_page(tag="t", cursor=cursor, limit=2, source=True)
        seen, cursor = [*seen, *(one.source for one in page.items)], page.next
        api.submit(tags=["t"])
    assert (seen, cursor) == ([f"x = {number}" for number in (4, 3, 2, 1, 0)], None)


@pytest.mark.postgres_too
def test_an_export_has_every_source_and_result(api):
    api.client.submit_batch(numbered(250))
    api.judged(WRONG, source="é\u2028\n", mode="verify")
    lines = [json.loads(line) for line in api.get("/v1/export").text.splitlines()]
    assert [line["source"] for line in lines] == ["é\u2028\n", *(f"x = {n}" for n in reversed(range(250)))]
    assert (lines[0]["result"]["verdict"], lines[0]["request"]["mode"]) == ("wrong_answer", "verify")
    assert api.get("/v1/export?submitter=nobody").text == ""
