"""The RQ queues, with a real Redis and real job loops, as RQ's own API and `rq info` show them."""

import contextlib
import subprocess
import sys
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
from rq import Callback, Queue, Worker
from rq.serializers import JSONSerializer

from kerneljudge import Client
from kerneljudge._shared.redis_queues import connect, open_queue, queue_names
from kerneljudge.settings import Settings
from kerneljudge_api.queue import rq_queues
from kerneljudge_worker.device.nvml import GpuUsage
from kerneljudge_worker.exceptions import Abandoned
from kerneljudge_worker.jobs import heartbeat, rq_worker, sources
from kerneljudge_worker.jobs.loop import JobLoop
from tests.support.api_harness import REQUEST, WRONG, FakeWorker, expire_leases, started
from tests.support.harness import eventually

H100 = "NVIDIA H100"
MAIN = queue_names(H100, ()).main


@pytest.fixture
def api(tmp_path, database, redis_url, monkeypatch):
    monkeypatch.setattr(sources, "_ASK_ANYWAY_S", 3600)  # So a job that runs has come through Redis.
    monkeypatch.setattr(sources, "_DEQUEUE_WAIT_S", 0.05)
    monkeypatch.setattr(sources, "HEARTBEAT_INTERVAL_S", 0.1)
    monkeypatch.setattr(heartbeat, "_MAX_INTERVAL_S", 0.2)
    with started(tmp_path, redis_url=redis_url, maintainer_token="keeper") as api:
        api.redis_url, api.redis = redis_url, connect(redis_url)
        api.headers["Authorization"] = "Bearer keeper"
        yield api


class Gate:
    """A judge that holds each job until it is released, by its source."""

    def __init__(self):
        self.started, self._released, self.is_open = [], defaultdict(threading.Event), False

    def release(self, source):
        self._released[source].set()

    def evaluate(self, task):
        self.started.append(task.request.source)
        while not (self.is_open or self._released[task.request.source].wait(0.01)):
            if task.abandon.is_set():
                raise Abandoned
        return WRONG


@contextlib.contextmanager
def working(api, slots, hardware=H100):
    settings = Settings(url=api.url, worker_token="for-workers", drain_s=0)
    gate, stopping, before = Gate(), threading.Event(), len(api.client.queue().fleet)
    loop = JobLoop(settings, SimpleNamespace(name=hardware, use=GpuUsage), slots, stopping)
    with ThreadPoolExecutor(1) as pool:
        ended = pool.submit(loop.run, gate, api.redis_url)
        try:
            eventually(lambda: len(api.client.queue().fleet) > before)
            yield gate
        finally:
            stopping.set()
        ended.result()


def as_rq_sees_it(redis):
    """Returns the ids of the evaluations that are queued and that are running, and the workers."""
    queues = Queue.all(redis, serializer=JSONSerializer)
    queued = [job.id for queue in queues for job in queue.jobs if job.get_status(False) == "queued"]
    running = [job_id for queue in queues for job_id in queue.started_job_registry.get_job_ids(cleanup=False)]
    workers = [(one.name, one.get_state()) for one in Worker.all(redis, serializer=JSONSerializer)]
    return [one.partition("-")[0] for one in queued], {one.partition("-")[0] for one in running}, workers


@pytest.mark.postgres_too
def test_rq_shows_the_true_workers_queued_jobs_and_running_jobs(api):
    with working(api, slots=2) as gate:
        (name,) = [worker.name for worker in api.client.queue().fleet]
        assert as_rq_sees_it(api.redis) == ([], set(), [(name, "idle")])
        ids = [api.submit(source=source) for source in "abcde"]
        eventually(lambda: as_rq_sees_it(api.redis) == (ids[2:], set(ids[:2]), [(name, "busy")]))
        gate.release("a")
        api.client.cancel(ids[3])
        eventually(lambda: as_rq_sees_it(api.redis) == (ids[4:], set(ids[1:3]), [(name, "busy")]))
        eventually(lambda: {item.submission_id for item in api.client.queue().running} == set(ids[1:3]))

        (worker,) = Worker.all(queue=open_queue(api.redis, MAIN), serializer=JSONSerializer)
        job = open_queue(api.redis, MAIN).fetch_job(f"{ids[1]}-1")
        assert (job.func, job.args, job.get_status(), job.worker_name) == (JobLoop.judge, [], "started", name)
        assert [execution.worker_name for execution in job.get_executions()] == [name]
        assert (worker.get_current_job_id()[:-2] in ids[1:3], worker.successful_job_count) == (True, 1)
        info = [Path(sys.executable).with_name("rq"), "info", "--raw", "--url", api.redis_url]
        text = subprocess.check_output([*info, "--serializer", "json"], text=True)
        assert (f"queue {MAIN} 1, 2 executing" in text, f"worker {name} " in text) == (True, True)

        api.redis.flushall()
        eventually(lambda: as_rq_sees_it(api.redis) == (ids[4:], set(ids[1:3]), [(name, "busy")]))
        gate.is_open = True
        eventually(lambda: as_rq_sees_it(api.redis) == ([], set(), [(name, "idle")]))
        assert (gate.started[2:], api.shown(ids[4], wait=60)["status"]) == (["c", "e"], "done")
    eventually(lambda: (Worker.all(api.redis), Queue.all(api.redis)) == ([], []))


def test_a_worker_that_dies_leaves_rq_with_its_jobs(api, monkeypatch):
    monkeypatch.setattr(rq_worker, "_TTL_S", 1)
    with working(api, slots=1):
        sent = api.submit()
        eventually(lambda: as_rq_sees_it(api.redis)[1] == {sent})
        monkeypatch.setattr(rq_worker.RqWorker, "send_heartbeat", lambda self: None)
        eventually(lambda: as_rq_sees_it(api.redis) == ([], set(), []))


def test_redis_holds_nothing_of_a_submission_but_its_id(api):
    with working(api, slots=1) as gate:
        ids = [api.submit(source=f"telling = {n}", submitter="telling", tags=["telling"]) for n in range(2)]
        eventually(lambda: gate.started and as_rq_sees_it(api.redis)[0] == ids[1:])
        hashes = [api.redis.hgetall(key) for key in api.redis.scan_iter(_type="hash")]
        jobs = [open_queue(api.redis, MAIN).fetch_job(f"{one}-1") for one in ids]
        assert "telling" not in repr([hashes, api.redis.keys(), [job.data for job in jobs]])


def test_no_function_callback_or_pickle_from_redis_is_run(api, tmp_path):
    class Pickled:
        def __reduce__(self):
            return Path.touch, (tmp_path / "canary",)

    with working(api, slots=1) as gate:
        first, second = api.submit(source="a"), api.submit(source="b")
        eventually(lambda: gate.started)
        forged = {
            "on_success": Callback("os.abort"),
            "on_failure": Callback("os.abort"),
            "meta": {"a": Pickled()},
        }
        for job_id in ("not_an_id", "unknown-1", f"{second}-9", f"{second}-1", f"{first}-1"):
            Queue(MAIN, api.redis).enqueue("os.mkdir", str(tmp_path / "canary"), job_id=job_id, **forged)
        gate.is_open = True
        assert api.shown(second, wait=60)["status"] == "done"
        Queue(MAIN, api.redis).enqueue("os.mkdir", str(tmp_path / "canary"))
        assert api.shown(api.submit(source="c"), wait=60)["status"] == "done"
    assert (gate.started, (tmp_path / "canary").exists()) == (["a", "b", "c"], False)


def test_each_hardware_has_its_own_queue(api):
    with working(api, 1) as h100, working(api, 1, "cpu") as cpu:
        ids = [api.submit(source=f"h{n}", hardware="h100") for n in range(3)]
        api.submit(source="any")
        eventually(lambda: (h100.started, cpu.started) == (["h0"], ["any"]))
        eventually(lambda: open_queue(api.redis, MAIN).job_ids == [f"{one}-1" for one in ids[1:]])


def test_teams_share_the_slots_exactly_and_a_new_one_is_next(api):
    teams = {name: Client(api.url, api.client.create_key(name).secret) for name in ("slow", "quick", "new")}
    for name in ("slow", "quick"):
        teams[name].submit_batch([REQUEST | {"source": f"{name} {n}"} for n in range(40)])
    with working(api, slots=4) as gate:
        for finished in range(6):
            eventually(lambda: len(gate.started) == 4 + finished)  # noqa: B023
            assert Counter(source.split()[0] for source in gate.started) == {"slow": 2, "quick": 2 + finished}
            if finished == 5:
                teams["new"].submit(REQUEST | {"source": "new"})
            gate.release(f"quick {finished}")
        eventually(lambda: len(gate.started) == 10)
        assert gate.started[-1] == "new"


def test_a_backlog_keeps_the_queue_short_and_a_new_team_goes_to_its_front(api):
    with working(api, slots=1) as gate:
        api.client.submit_batch([REQUEST | {"source": str(n)} for n in range(500)])
        eventually(lambda: gate.started and 0 < open_queue(api.redis, MAIN).count < 20)
        sent = Client(api.url, api.client.create_key("new").secret).submit(REQUEST).id
        eventually(lambda: open_queue(api.redis, MAIN).job_ids[0] == f"{sent}-1")
        gate.is_open = True
        eventually(lambda: len(gate.started) > 40)
        assert gate.started[:40] == ["0", REQUEST["source"], *map(str, range(1, 39))]


def test_a_worker_gets_one_suspect_at_a_time_and_other_jobs_meanwhile(api):
    for source in "ab":
        api.take(api.submit(source=source))
    expire_leases(api)
    api.submit(source="c")
    with working(api, slots=3) as gate:
        eventually(lambda: sorted(gate.started) == ["a", "c"])
        time.sleep(0.2)
        assert len(gate.started) == 2
        gate.release("a")
        eventually(lambda: gate.started[2:] == ["b"])


def test_a_job_that_was_dequeued_but_never_started_is_queued_again(api, monkeypatch):
    monkeypatch.setattr(rq_queues, "_JOB_TTL_S", 1)
    with working(api, slots=1) as gate:
        ids = [api.submit(source=source) for source in "ab"]
        eventually(lambda: gate.started and open_queue(api.redis, MAIN).pop_job_id() == f"{ids[1]}-1")
        gate.is_open = True
        assert api.shown(ids[1], wait=60)["status"] == "done"


def test_a_worker_asks_the_api_if_only_the_api_cannot_reach_redis(tmp_path, redis_url, monkeypatch):
    monkeypatch.setattr(sources, "_ASK_ANYWAY_S", 0.2)
    with started(tmp_path, redis_url=f"unix://{tmp_path}/nobody") as api:
        api.redis_url = redis_url
        assert api.get("/healthz").json()["status"] == "degraded"
        with working(api, slots=1):
            sent, started_jobs = api.submit(), open_queue(connect(redis_url), MAIN).started_job_registry
            eventually(lambda: started_jobs.get_job_ids(cleanup=False) == [f"{sent}-1"])


def test_a_worker_without_redis_gets_jobs_that_are_in_an_rq_queue(api):
    with working(api, slots=1) as gate:
        ids = [api.submit(source=source) for source in "ab"]
        eventually(lambda: gate.started and as_rq_sees_it(api.redis)[0] == ids[1:])
        assert FakeWorker(api).take().id == ids[1]
        eventually(lambda: as_rq_sees_it(api.redis)[0] == [])
