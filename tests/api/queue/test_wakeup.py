"""Waking workers through a real Redis."""

import json
import threading
import zlib

import pytest

from kerneljudge._shared.redis_queues import connect, open_queue
from kerneljudge_worker.jobs.wakeup import WakeupListener
from tests.support.api_harness import REQUEST, WRONG, FakeWorker, started
from tests.support.harness import eventually


@pytest.fixture
def api(tmp_path, database, redis_url):
    with started(tmp_path, redis_url=redis_url) as api:
        yield api


def test_redis_carries_the_id_as_json_and_nothing_else(api, redis_url):
    submission_id = api.submit(source="a_telling_name = 1")
    redis = connect(redis_url)
    (job,) = {job.id: job for job in open_queue(redis, None).jobs}.values()
    stored = redis.hgetall(job.key)
    assert json.loads(zlib.decompress(stored[b"data"])) == ["kerneljudge.judge", None, [submission_id], {}]
    assert b"telling" not in b"".join(stored.values())


def test_a_worker_never_calls_what_a_job_names(redis_url, tmp_path):
    redis, handled, stopping = connect(redis_url), [], threading.Event()
    open_queue(redis, None).enqueue("os.mkdir", str(tmp_path / "canary"))
    open_queue(redis, None).enqueue("os.mkdir", "abc123")
    WakeupListener(redis, "cpu", lambda found: (handled.append(found), stopping.set())).run(stopping)
    assert handled == ["abc123"]
    assert not (tmp_path / "canary").exists()


def test_a_job_goes_to_the_queue_of_its_hardware(api, redis_url):
    redis = connect(redis_url)
    FakeWorker(api, hardware="NVIDIA H100 PCIe").heartbeat()
    assert api.get("/healthz").json()["hardware"] == ["NVIDIA H100 PCIe"]
    wanted, absent = api.submit(hardware="h100"), api.submit(hardware="B200")
    assert {job.args[0] for job in open_queue(redis, "NVIDIA H100 PCIe").jobs} == {wanted}
    assert {job.args[0] for job in open_queue(redis, None).jobs} == {absent}


@pytest.mark.postgres_too
def test_what_redis_loses_is_queued_again(api, redis_url):
    submission_id, redis = api.submit(), connect(redis_url)
    redis.flushall()
    assert eventually(lambda: open_queue(redis, None).jobs)[0].args == [submission_id]


def test_a_submission_is_stored_while_redis_is_down_and_survives_a_restart(tmp_path, database, redis_url):
    with started(tmp_path, redis_url=f"unix://{tmp_path}/nobody") as api:
        submission_id = api.submit(tags=["a"])
        assert api.get("/healthz").json()["status"] == "degraded"
    with started(tmp_path, redis_url=redis_url) as api:
        assert api.shown(submission_id)["tags"] == ["a"]
        assert eventually(lambda: open_queue(connect(redis_url), None).jobs)[0].args == [submission_id]


def test_workers_take_live_work_before_batches_and_rescores(api, redis_url):
    api.judged(WRONG)
    connect(redis_url).flushall()  # Drops the wake-up for that job.
    api.post("/v1/rescores", json={"everything": True})
    eventually(lambda: api.get("/v1/queue").json()["waiting"]["rescore"])
    api.post("/v1/batches", json={"submissions": [REQUEST | {"submitter": "batch"}]})
    api.submit(submitter="live")
    woken_for, stopping = [], threading.Event()

    def take(job_id):
        if job_id not in woken_for:
            woken_for.append(job_id)
        if len(woken_for) == 3:
            stopping.set()

    WakeupListener(connect(redis_url), "cpu", take).run(stopping)
    jobs = [api.take(job_id) for job_id in woken_for]
    assert [job.request.submitter for job in jobs] == ["live", "batch", "anonymous"]
