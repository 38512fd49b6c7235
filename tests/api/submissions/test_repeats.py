"""Equal submissions that are in the queue together, and batches of repeats."""

import pytest
from sqlalchemy import event, update

from kerneljudge import Client
from kerneljudge_api.db.schema import evaluations
from kerneljudge_api.db.transactions import Transaction
from kerneljudge_api.queue import starts
from kerneljudge_api.queue.scheduler import FreeSlot
from tests.support.api_harness import REQUEST, FakeWorker, accepted, assert_refused, bearer, refused


@pytest.fixture
def api(caching_api):
    return caching_api


def taken(worker):
    return [job.id for job in iter(worker.take, None)]


@pytest.mark.postgres_too
def test_equal_submissions_at_once_are_evaluated_once_and_hold_up_no_other(api):
    first, queued_too, other = api.submit(), api.submit(), api.submit(source="other")
    job = api.take(first)
    sent_later, fresh = api.submit(), api.submit(fresh=True)
    assert taken(api.worker) == [other, fresh]
    for waiting in (queued_too, sent_later):
        shown = api.client.get(waiting)
        assert (shown.status, shown.queue_position) == ("queued", 1)
        assert api.client.history(waiting).evaluations[0].status == "queued"
    api.worker.answer(job, refused())
    assert [api.client.get(one).result.cached_from for one in (queued_too, sent_later)] == [first, first]


def test_slots_that_ask_together_get_no_two_equal_jobs(api):
    ids = [api.submit(source=source) for source in "aaaabbc"]
    claims = [starts.Claim(one, 1, FreeSlot(":harness", "NVIDIA H100", fingerprint="one")) for one in ids]
    with api.service.database.write_transaction() as db:
        rows = starts.start_jobs(Transaction(db), claims)
    assert [row.id for row in rows if row] == [ids[0], ids[4], ids[6]]
    assert len(api.client.queue().held) == 4


def test_a_job_that_waits_for_none_that_is_running_is_put_back(api):
    sent = api.submit()
    with api.service.database.write_transaction() as db:  # As when two transactions miss each other.
        db.execute(update(evaluations).values(status="waiting"))
    assert api.worker.take(wait=60).id == sent


def test_a_single_submission_does_not_wait_for_its_equal_at_the_end_of_a_batch(api):
    batch = api.client.submit_batch([REQUEST | {"source": "other"}, REQUEST]).id
    single = api.judged(refused())
    (item,) = api.client.batch(batch).results
    assert (item.position, item.submission.result.cached_from) == (1, single)


def test_a_job_does_not_wait_for_a_result_that_could_not_answer_it(api):
    cpu, uncached = FakeWorker(api, "cpu", "cpu"), FakeWorker(api, "uncached")
    cpu.heartbeat(fingerprint="cpu")
    uncached.heartbeat()
    first, queued_too = api.submit(), api.submit(hardware="h100")
    assert taken(cpu) == [first]
    sent_later = api.submit(hardware="h100")
    assert taken(uncached) == [queued_too, sent_later]


@pytest.mark.postgres_too
@pytest.mark.parametrize("measurements", [0, 1])
def test_the_next_runs_if_the_first_is_cancelled(api, measurements):
    first, second, third, fourth = (api.submit() for _ in range(4))
    api.work(lambda job: accepted(2), most=measurements)
    api.take()
    api.client.cancel(fourth)
    assert taken(api.worker) == []
    api.client.cancel(first)
    assert [job.id for job in api.work(lambda job: refused())] == [second]
    assert (api.client.get(third).result.cached_from, api.shown(fourth)["status"]) == (second, "cancelled")


@pytest.mark.parametrize("verdict", ["timeout", "problem_error"])
def test_all_run_side_by_side_after_a_verdict_that_cannot_be_repeated(api, verdict):
    first, *others = (api.submit() for _ in range(3))
    api.worker.answer(api.take(first), refused(verdict))
    assert taken(api.worker) == others


def test_they_return_to_the_queue_with_a_job_that_is_tried_again(api):
    first, second = api.submit(), api.submit()
    api.worker.fail(api.take(first))
    assert api.client.queue().waiting["live"] == 2
    assert [job.id for job in api.work(lambda job: refused())] == [first]
    assert api.client.get(second).result.cached_from == first


def test_they_wait_for_a_leaders_second_measurement(api):
    _, queued_too = api.submit(), api.submit()
    api.work(lambda job: accepted(2), most=1)
    sent_later = api.submit(compete=False)
    (second,) = api.work(lambda job: accepted(1))
    assert [api.client.get(one).result.cached_from for one in (queued_too, sent_later)] == [second.id] * 2


def test_those_that_wait_count_as_queued_for_their_key_and_are_cancelled_with_it(api):
    key = api.client.create_key("ann", max_queued=2)
    with Client(api.url, key.secret) as ann:
        api.take(ann.submit(REQUEST).id)
        ids = [ann.submit(REQUEST).id for _ in range(2)]
    one_more = api.post("/v1/submissions", json=REQUEST, headers=bearer(key.secret))
    assert_refused(one_more, 429, "has 2 submissions queued")
    api.client.revoke_key(key.id, cancel=True)
    assert [api.shown(one)["status"] for one in ids] == ["cancelled"] * 2


@pytest.mark.postgres_too
def test_a_batch_has_its_repeats_at_once_when_it_is_sent_or_resumed(api):
    first = api.judged(refused())
    batch = api.client.submit_batch([REQUEST | {"source": "new"}, REQUEST, REQUEST]).id
    found = [(item.position, item.submission.result.cached_from) for item in api.client.batch(batch).results]
    assert found == [(1, first), (2, first)]
    api.client.cancel_batch(batch)
    api.judged(refused(), source="new")
    assert api.client.resume_batch(batch).summary.verdicts == {"wrong_answer": 3}


def test_a_batch_of_repeats_that_would_all_lead_causes_one_second_measurement(api):
    speedups = {"a": 1, "b": 3, "c": 2}
    for source, speedup in speedups.items():
        api.judged(accepted(speedup), source=source, compete=False)
    batch = api.client.submit_batch([REQUEST | {"source": source, "submitter": "ann"} for source in "abbc"])
    assert [job.request.source for job in api.work(lambda job: accepted(3))] == ["b"]
    assert (api.client.batch(batch.id).status, api.ranks()) == ("done", [(1, "ann", 3)])


def test_a_batch_is_looked_up_and_answered_without_a_statement_for_each_item(api):
    api.judged(accepted(2))
    statements = []
    for engine in (api.service.database.engine, api.service.database.write_engine):
        event.listen(engine, "before_cursor_execute", lambda *args: statements.append(1))
    batch = api.client.submit_batch([REQUEST] * 500 + [REQUEST | {"source": f"x = {n}0"} for n in range(500)])
    assert (batch.finished, len(statements) < 500) == (500, True)
