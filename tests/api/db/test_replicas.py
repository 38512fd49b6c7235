"""Several API processes on one PostgreSQL. They share nothing but the database."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import text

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
