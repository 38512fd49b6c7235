"""`kerneljudge serve` as a process: HTTP, Redis, a worker and its confined children."""

import os
import secrets
from pathlib import Path

import pytest

from kerneljudge import Client, RequestRefused, SubmissionRequest
from kerneljudge_problems.catalogue import example
from tests.support.harness import NO_THIN_HEADERS, eventually, is_gone, running, serving
from tests.support.holding import holding
from tests.support.kernels import ENDLESS, HONEST, RELU, SEGFAULT
from tests.support.preloading import descendants, program_of

pytestmark = pytest.mark.slow


def relu(source, **options):
    return SubmissionRequest(source=source, reference=RELU, mode="verify", fresh=True, **options)


def confined_processes(worker):
    """Return the descendants of the worker's fork server."""
    return [process for child in program_of(worker).children() for process in descendants(program_of(child))]


def test_a_right_kernel_is_scored_and_ranked_and_a_wrong_one_is_not(service):
    _, client = service
    right, wrong = (
        client.evaluate(
            SubmissionRequest(problem="mixed_gemm", source=example("mixed_gemm", name), submitter=name)
        )
        for name in ("triton_right", "triton_wrong")
    )
    assert client.health().queue == "redis"
    assert (right.result.verdict, wrong.result.verdict) == ("accepted", "wrong_answer")
    assert list(right.result.cases[0].speedups) == ["pytorch_fp32", "pytorch_fp16"]
    board = client.leaderboard("mixed_gemm")
    ranked = {entry.submitter: entry.submission_id for entry in board.entries}
    assert (board.hardware, ranked["triton_right"], "triton_wrong" in ranked) == ("cpu", right.id, False)


def test_a_crash_or_a_hang_costs_that_evaluation_alone(service):
    _, client = service
    requests = [relu(SEGFAULT), relu(HONEST), relu(ENDLESS, timeout_s=1), relu(HONEST)]
    ids = [client.submit(request).id for request in requests]
    verdicts = [client.get(submission_id, wait_s=120).result.verdict for submission_id in ids]
    assert verdicts == ["runtime_error", "accepted", "timeout", "accepted"]


def test_cancelling_frees_the_worker(service):
    running, client = service
    with holding() as hold:
        endless = client.submit(relu(HONEST + hold.code, timeout_s=3600))
        (candidate,) = hold.await_processes()
        working = confined_processes(running.child("worker"))
        assert client.cancel(endless.id).status == "cancelled"
        assert client.submit(relu(HONEST + "# next"), wait_s=120).result.verdict == "accepted"
        eventually(
            lambda: is_gone(candidate) and sum(map(is_gone, working)) >= 4
        )  # With referee and keepers.


def test_a_submission_cannot_read_the_record(service):
    running, client = service
    database = running.log.parent / "data" / "kerneljudge.db"
    assert database.exists()
    assert "PermissionError" in client.evaluate(relu(f"open({str(database)!r})")).result.message


@pytest.mark.real_processes
def test_a_killed_worker_leaves_nothing_behind_and_its_job_is_finished(tmp_path):
    with serving(tmp_path, KERNELJUDGE_LEASE_S="4", **NO_THIN_HEADERS) as (service, client):
        worker = service.child("worker")
        with holding() as hold:
            slow = client.submit(relu(HONEST + hold.code))
            hold.await_processes()
            assert len(confined_processes(worker)) >= 4
            doomed = worker.children(recursive=True)
            worker.kill()
            eventually(lambda: all(map(is_gone, doomed)))
        assert client.get(slow.id, wait_s=120).result.verdict == "accepted"
        assert "attempt 1 failed" in service.log.read_text()
        assert "leaked" not in service.log.read_text()  # Triton's report as the fork server exits.
        (redis,) = [child for child in service.process.children() if "server" in child.name()]
        redis.kill()
        eventually(lambda: "Redis has died" in service.log.read_text() and client.health().status == "ok")
        everything = service.process.children(recursive=True)
    assert service.process.returncode == 0
    eventually(lambda: all(map(is_gone, everything)))


def test_without_redis_the_service_says_so_and_still_works_and_dies_whole(tmp_path):
    redis_names = ("redis-server", "valkey-server")
    path = [folder for folder in os.get_exec_path() if not any(Path(folder, n).exists() for n in redis_names)]
    with serving(tmp_path, PATH=os.pathsep.join(path), **NO_THIN_HEADERS) as (service, client):
        assert "workers ask the API for jobs" in service.log.read_text()
        assert client.health().queue == "direct"
        assert client.evaluate(relu(HONEST)).result.verdict == "accepted"
        everything = descendants(service.process)
        service.process.kill()
        eventually(lambda: all(map(is_gone, everything)))


def test_api_and_worker_run_apart_and_a_job_waits_for_a_failing_worker_to_be_mended(tmp_path, redis_url):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    shared = {"KERNELJUDGE_WORKER_TOKEN": secrets.token_hex(), "KERNELJUDGE_REDIS_URL": redis_url}
    shared |= {"KERNELJUDGE_HEALTH_FILE": str(tmp_path / "alive"), **NO_THIN_HEADERS}
    with (
        running(tmp_path, "api", "--port", 0, "--data", tmp_path, KERNELJUDGE_TOKEN="key", **shared) as api,
        running(
            tmp_path,
            "worker",
            "--url",
            api.url,
            "--device",
            "cpu",
            KERNELJUDGE_SCRATCH_DIR=str(scratch),
            **shared,
        ),
        Client(api.url, "key") as client,
    ):
        with pytest.raises(RequestRefused, match="token is missing"):
            Client(api.url).problems()
        assert client.evaluate(relu(HONEST)).result.verdict == "accepted"
        eventually((tmp_path / "alive").exists)
        scratch.rename(tmp_path / "moved")
        sent = client.submit(relu(HONEST)).id
        eventually(lambda: "No such file or directory" in client.queue().fleet[0].detail)
        (tmp_path / "moved").rename(scratch)
        assert client.get(sent, wait_s=120).result.verdict == "accepted"
