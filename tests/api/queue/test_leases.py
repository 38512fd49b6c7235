"""Who may answer for a job, and what becomes of one whose worker dies."""

import time
from datetime import timedelta

import pytest
from sqlalchemy import update

from kerneljudge_api.db.schema import evaluations, workers
from kerneljudge_api.db.transactions import now
from tests.support.api_harness import WRONG, FakeWorker, accepted, started
from tests.support.harness import eventually

pytestmark = pytest.mark.postgres_too


@pytest.fixture
def api(tmp_path, database):
    with started(tmp_path, maintainer_token="keeper") as api:
        yield api


def expire_leases(api, *, are_workers_alive=False):
    """Expires every lease, and waits until the API has taken the jobs back."""
    long_ago = now() - timedelta(hours=1)

    def have_ended():
        with api.service.database.write_transaction() as db:
            db.execute(
                update(evaluations).where(evaluations.c.status == "running").values(lease_until=long_ago)
            )
            db.execute(
                update(workers).values(seen_at=now() if are_workers_alive else long_ago - timedelta(hours=1))
            )
        return not api.client.queue().running

    eventually(have_ended)


def test_only_the_holder_can_renew_fail_or_answer(api):
    keys = [api.client.create_key(name, role="worker").secret for name in ("one", "other")]
    holder, others = (
        FakeWorker(api, "a", key=keys[0]),
        [FakeWorker(api, "b", key=keys[0]), FakeWorker(api, "a", key=keys[1]), FakeWorker(api, "a")],
    )
    sent, job = api.submit(), holder.take()
    for other in others:
        assert (other.heartbeat(job), other.fail(job), other.answer(job, accepted(9))) == (
            [sent],
            False,
            False,
        )
    assert (holder.heartbeat(job), holder.answer(job, WRONG), holder.answer(job, accepted(9))) == (
        [],
        True,
        False,
    )
    assert api.shown(sent)["result"]["verdict"] == "wrong_answer"


def test_a_late_answer_changes_nothing(api):
    sent, worker = api.submit(), FakeWorker(api)
    late = worker.take()
    expire_leases(api)
    assert (worker.heartbeat(late), worker.answer(late, accepted(9))) == ([sent], False)
    again = worker.take()
    assert (worker.answer(late, accepted(9)), worker.answer(again, WRONG)) == (False, True)
    done = api.shown(sent)
    assert (worker.answer(late, accepted(9)), api.shown(sent), api.ranks()) == (False, done, [])


@pytest.mark.slow
def test_a_job_that_keeps_killing_workers_is_given_up_and_concurrent_jobs_are_not(api):
    killer, others, deaths = api.submit(), [api.submit(), api.submit()], 0
    while jobs := list(iter((worker := FakeWorker(api, f"life-{deaths}")).take, None)):
        if any(job.id == killer for job in jobs):
            deaths += 1
            expire_leases(api)
        else:
            assert all(worker.answer(job, WRONG) for job in jobs)
    result = api.shown(killer)["result"]
    assert (deaths, result["verdict"], result["score"]) == (4, "system_error", None)
    assert [api.shown(one)["result"]["verdict"] for one in others] == ["wrong_answer"] * 2


@pytest.mark.slow
def test_a_job_that_never_reached_its_worker_is_not_blamed(api):
    sent, worker = api.submit(), FakeWorker(api)
    for _ in range(4):
        assert (worker.take().id, worker.heartbeat()) == (sent, [])
        expire_leases(api, are_workers_alive=True)
    assert worker.answer(worker.take(), WRONG)


def test_a_job_that_is_always_handed_back_is_given_up_eventually(api):
    sent, worker = api.submit(), FakeWorker(api)
    assert sum(worker.fail(job, handed_back=True) for job in iter(worker.take, None)) == 20
    assert api.shown(sent)["result"]["verdict"] == "system_error"


def test_no_lease_expires_while_the_api_is_down(tmp_path, database):
    with started(tmp_path, lease_s=1) as api:
        api.submit()
        job = FakeWorker(api).take()
    time.sleep(1)
    with started(tmp_path) as api:
        assert (api.shown(job.id, wait=0.3)["status"], FakeWorker(api).answer(job, WRONG)) == (
            "running",
            True,
        )
