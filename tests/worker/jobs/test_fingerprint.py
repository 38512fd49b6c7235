"""What a worker's fingerprint covers, and that the API repeats results by it."""

import pytest

from kerneljudge import SubmissionRequest
from kerneljudge.settings import Settings
from kerneljudge_worker.jobs.fingerprint import fingerprint_of
from tests.support.api_harness import on
from tests.support.kernels import HONEST, RELU

H100 = on("NVIDIA H100")


def test_it_changes_with_the_hardware_the_versions_the_sandbox_and_its_limits(tmp_path):
    environments = [
        H100,
        on("cpu"),
        on("NVIDIA H100", torch="99"),
        H100.model_copy(update={"sandbox": ["a"]}),
    ]
    limits = [{name: 777} for name in ("memory_mb", "scratch_mb", "output_mb", "max_processes")]
    found = [fingerprint_of(Settings(), environment) for environment in environments]
    found += [fingerprint_of(Settings(**limit), H100) for limit in [*limits, {"thin_headers": False}]]
    assert len(set(found)) == len(found)
    assert fingerprint_of(Settings(cache_dir=tmp_path, cache_mb=1), H100) == found[0]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("kerneljudge_worker.jobs.fingerprint.RELEASE", "another"),
        ("kerneljudge_sandbox.toolchain.fingerprint", lambda: "another"),
    ],
    ids=["release", "toolchain"],
)
def test_it_changes_with_the_release_and_the_toolchain(monkeypatch, name, value):
    before = fingerprint_of(Settings(), H100)
    monkeypatch.setattr(name, value)
    assert fingerprint_of(Settings(), H100) != before


def test_a_worker_with_caching_off_has_none():
    assert fingerprint_of(Settings(cache_mb=0), H100) is None


def test_a_service_repeats_a_result_at_once_unless_asked_for_a_fresh_one(service):
    _, client = service
    request = SubmissionRequest(source=HONEST + "# cached", reference=RELU, timeout_s=8)
    first = client.submit(request, wait_s=120).result
    again = client.submit(request).result
    fresh = client.submit(request.model_copy(update={"fresh": True}), wait_s=120).result
    assert [first.cached, again.cached, fresh.cached] == [False, True, False]
    assert first.time_us == again.time_us != fresh.time_us
    assert min(first.phases.queue_s, first.phases.verify_s, first.phases.time_s) > 0
    assert again.phases.verify_s == again.phases.time_s == 0
