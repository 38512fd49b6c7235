"""A job goes on to a worker that has the back ends which another lacked."""

import pytest

from kerneljudge.models.worker_protocol import WorkerResult
from tests.support.api_harness import FakeWorker, refused, started
from tests.support.harness import eventually


def lacking(*backends, verdict="unsupported"):
    return WorkerResult(**dict(refused(verdict, "It lacks one.")), missing_backends=backends)


@pytest.fixture
def api(tmp_path):
    with started(tmp_path, hardware_patience_s=0) as api:
        api.worker.heartbeat(backends=["triton"])
        yield api


@pytest.mark.parametrize("verdict", ["unsupported", "runtime_error"])
def test_only_a_worker_that_has_it_gets_the_job_again(api, verdict):
    other = FakeWorker(api, "other")
    other.heartbeat(backends=["triton", "tilelang"])
    assert [worker.backends for worker in api.client.queue().fleet] == [["triton"], ["triton", "tilelang"]]
    submission = api.submit()
    assert api.worker.answer(api.worker.take(backends=["triton"]), lacking("tilelang", verdict=verdict))
    assert api.worker.take(backends=["triton"]) is None
    assert other.answer(other.take(backends=["triton", "tilelang"]), refused())
    assert api.shown(submission)["result"]["verdict"] == "wrong_answer"


def test_the_verdict_stands_if_no_worker_has_it_all_on_the_wanted_hardware(api):
    FakeWorker(api, "partly").heartbeat(backends=["tilelang"])
    FakeWorker(api, "elsewhere", "NVIDIA A100").heartbeat(backends=["tilelang", "cupy"])
    submission = api.submit(hardware="H100")
    assert api.worker.answer(api.worker.take(), lacking("tilelang", "cupy"))
    assert api.shown(submission)["result"]["message"] == "It lacks one."


def test_a_job_does_not_wait_for_a_back_end_that_has_gone(api):
    other = FakeWorker(api, "other")
    other.heartbeat(backends=["tilelang"])
    submission = api.submit()
    assert api.worker.answer(api.worker.take(), lacking("tilelang"))
    other.heartbeat(backends=[])
    result = eventually(lambda: api.worker.heartbeat() or api.shown(submission)["result"])
    assert (result["verdict"], "has tilelang any more" in result["message"]) == ("unsupported", True)
