"""Several API processes on one PostgreSQL. They share nothing but the database."""

import contextlib
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import text

from kerneljudge import Client
from tests.support.api_harness import REQUEST, WRONG, FakeWorker, accepted, assert_refused, bearer, started
from tests.support.harness import eventually
from tests.support.kernels import RELU


@pytest.fixture
def pair(tmp_path, postgres):
    """Two APIs that start at the same moment, on one empty database."""
    (folder := tmp_path / "problems").mkdir()
    (folder / "mine.py").write_text(RELU)
    options = {"database_url": postgres.new_database(), "problems_dir": folder, "maintainer_token": "keeper"}
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(2) as pool:
        yield list(pool.map(lambda name: stack.enter_context(started(tmp_path / name, **options)), "ab"))


def test_a_wait_on_one_is_ended_by_a_verdict_on_the_other_and_its_board_follows(pair):
    one, other = pair
    assert one.ranks() == []
    with ThreadPoolExecutor(2) as pool:
        taking = pool.submit(FakeWorker(other).take, wait=300)
        waiting = pool.submit(one.shown, sent := one.submit(), wait=300)
        eventually(lambda: sent in one.service.long_polls._events)
        assert FakeWorker(one).answer(taking.result(), accepted(2))  # A worker may reach either.
        other.work(lambda job: accepted(2))
        assert waiting.result(60)["status"] == "done"
    assert one.ranks() == [(1, "anonymous", 2)]


def test_leases_idempotency_keys_and_quotas_hold_across_processes(pair):
    limited = pair[0].client.create_key("ann", max_queued=5).secret

    def post(number, **headers):
        return pair[number % 2].post("/v1/submissions", json=REQUEST, headers=bearer(limited) | headers)

    with ThreadPoolExecutor(12) as pool:
        assert len(set(pool.map(lambda n: post(n, **{"Idempotency-Key": "1"}).json()["id"], range(12)))) == 1
        assert sorted(pool.map(lambda n: post(n).status_code, range(12))) == [202] * 4 + [429] * 8
        jobs = [
            job.id for job in pool.map(lambda n: FakeWorker(pair[n % 2], f"w{n}").take(), range(12)) if job
        ]
    assert len(jobs) == len(set(jobs)) == 5


def test_a_key_that_one_makes_or_revokes_is_known_to_the_other(pair):
    one, other = pair
    assert other.get("/v1/queue").status_code == 200
    key = one.client.create_key("ann")
    assert other.get("/v1/queue", headers=bearer(key.secret)).status_code == 200
    one.client.revoke_key(key.id)
    eventually(lambda: other.get("/v1/queue", headers=bearer(key.secret)).status_code == 401)


def test_a_rescore_that_both_drive_judges_each_once_on_the_edited_problem(pair, tmp_path):
    one, other = pair
    for _ in range(5):
        one.judged(WRONG, problem="mine")
    (tmp_path / "problems" / "mine.py").write_text(RELU + "# edited")
    rescore = one.client.start_rescore(problem="mine").id
    other.service.rescore_started.set()
    jobs = []
    assert other.finish(rescore, lambda job: jobs.append(job) or WRONG).status == "done"
    assert [job.problem_source.endswith("# edited") for job in jobs] == [True] * 5
    assert one.client.problem("mine").version == other.client.problem("mine").version


def test_both_survive_a_crash_of_the_database(pair, postgres):
    one, other = pair
    sent, job = one.submit(), FakeWorker(one).take()
    postgres.crash()
    try:
        assert_refused(reply := one.post("/v1/submissions", json=REQUEST), 503, "not available")
        assert (reply.headers["Retry-After"], other.get("/healthz").status_code) == ("5", 503)
    finally:
        postgres.start()
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(other.client.get, sent, wait_s=300)
        eventually(lambda: FakeWorker(one).answer(job, WRONG))
        assert waiting.result(60).status == "done"


def test_a_process_stops_writing_once_another_has_upgraded_the_schema(pair):
    with pair[0].service.database.write_transaction() as db:
        db.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    assert_refused(pair[1].post("/v1/submissions", json=REQUEST), 503, "newer kerneljudge")


def test_each_knows_the_workers_and_leases_of_the_other(tmp_path, postgres):
    options = {"database_url": postgres.new_database(), "lease_s": 1}
    with started(tmp_path / "a", **options) as one, started(tmp_path / "b", **options) as other:
        one.submit()
        job, detail = one.worker.take(), "é\\" * 500
        many = [job.model_copy(update={"id": f"{n:032}"}) for n in range(1000)]  # Too many for one payload.
        for _ in range(12):
            assert job.id not in one.worker.heartbeat(job, *many, detail=detail)
            time.sleep(0.2)
        assert [worker.detail for worker in other.client.queue().fleet] == [detail]
        one.stop()
        assert FakeWorker(other, "next").take(wait=60).attempt == 2


def test_a_locked_row_holds_up_only_what_needs_that_row(pair):
    one, other = pair
    first, second = (one.take(one.submit()) for _ in range(2))
    with ThreadPoolExecutor(1) as pool, one.service.database.write_transaction(is_exclusive=False) as db:
        db.execute(text("SELECT 1 FROM evaluations WHERE id = :id FOR UPDATE"), {"id": first.id})
        blocked = pool.submit(one.worker.answer, first, WRONG)
        assert other.worker.answer(second, WRONG)
        other.judged(accepted(2))
        assert (one.shown(one.submit())["status"], blocked.done()) == ("queued", False)
    assert blocked.result()


def test_verdicts_and_cancellations_at_once_leave_boards_batches_and_quotas_right(pair):
    key = pair[0].client.create_key("ann", max_queued=1000)
    with Client(pair[0].url, key.secret) as ann:
        batch = ann.submit_batch([REQUEST | {"source": f"x = {n}"} for n in range(150)]).id
        ids = [one.id for one in ann.submissions()]

    def work(number):
        worker, rng = FakeWorker(pair[number % 2], f"w{number}"), random.Random(number)
        for job in iter(worker.take, None):
            if rng.random() < 0.2:
                pair[1 - number % 2].delete(f"/v1/submissions/{rng.choice(ids)}", headers=bearer("keeper"))
            worker.answer(job, accepted(rng.uniform(1, 2)))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    work(0)
    items = list(pair[0].client.batch_results(batch))
    assert sorted(item.position for item in items) == list(range(150))
    assert all((item.submission.status == "done") == bool(item.submission.result) for item in items)
    (entry,) = pair[1].client.leaderboard("mixed_gemm").entries
    assert entry.speedup == pytest.approx(
        max(item.result.speedup for item in items if item.result), rel=0.011
    )
