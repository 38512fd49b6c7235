"""Who may answer for a job, and what becomes of one whose worker dies."""

import time
from types import SimpleNamespace

import pytest
from sqlalchemy import event

from kerneljudge_api.queue import leases
from tests.support.api_harness import WRONG, FakeWorker, accepted, expire_leases, started

pytestmark = pytest.mark.postgres_too


@pytest.fixture
def api(tmp_path, database):
    with started(tmp_path, maintainer_token="keeper") as api:
        yield api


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
        expire_leases(api)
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


def test_only_a_heartbeat_that_lists_a_job_renews_it_and_the_wall_clock_plays_no_part(monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)  # It has no `time`.
    monkeypatch.setattr(leases, "time", clock)
    timer, (listed, unlisted) = leases.LeaseTimer(10), (leases.Lease("a", name, 1) for name in "xy")
    for clock.now in range(11):
        timer.renew("a", {"x": 1, "y": 2})
        timer.renew("b", {"y": 1})
        assert timer.expired([listed, unlisted]) == []
    clock.now += 1
    assert timer.expired([listed, unlisted]) == [unlisted]
    clock.now += 60  # No heartbeat can have been heard while the API did not even check.
    assert timer.expired([listed, unlisted]) == []


def test_heartbeats_and_empty_polls_write_nothing(api):
    api.submit()
    job, statements = api.take(), []
    api.worker.heartbeat(job, fingerprint="one")  # The first one stores the hardware's name.
    event.listen(
        api.service.database.write_engine, "before_cursor_execute", lambda *args: statements.append(args[2])
    )
    for worker in (api.worker, FakeWorker(api, "new")):
        worker.heartbeat(job, fingerprint="one")
        assert worker.take() is None
    assert api.worker.take(wait=1.1) is None  # Long enough for a sweep.
    assert statements == []
    assert api.worker.answer(job, WRONG)
    assert statements
