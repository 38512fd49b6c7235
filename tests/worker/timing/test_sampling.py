"""The lock mode that a timing asks for, and what follows a disturbance, against a stand-in for the GPU."""

from types import SimpleNamespace

import pytest

from kerneljudge import SubmissionRequest
from kerneljudge.settings import Settings
from kerneljudge_worker.device.admission import concurrency_of
from kerneljudge_worker.device.nvml import DeviceMemory
from kerneljudge_worker.evaluation.task import Task
from kerneljudge_worker.exceptions import Contention, GpuBusy
from kerneljudge_worker.host_share import HostShare
from kerneljudge_worker.timing import sampling
from kerneljudge_worker.timing.measure import CaseTimer
from kerneljudge_worker.timing.sampling import Sampler, tolerates_startups
from tests.support.kernels import PLAIN, RELU
from tests.worker.timing.stand_in_gpu import BUSY, IDLE, timing


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    for name in ("_PAUSE_S", "_DRAIN_S", "_POSTPONEMENT_S"):
        monkeypatch.setattr(sampling, name, 0)


def rounds_of(gpu, *times_us):
    """Return a function whose every call is a round of 24 equal times, the next of those given.

    The mode that each round was timed in is added to `gpu.modes`.
    """
    left, gpu.modes = iter(times_us), []

    def run_round():
        with gpu.sampler.turn():
            gpu.modes.append(gpu.device_handle.held)
            gpu.device_handle.budgets.running.left_s -= 1
            return [next(left)] * 24

    return run_round


def busy_after_a_round(busy=BUSY):
    return [IDLE, *[busy] * 4]


@pytest.mark.parametrize(
    ("samples_us", "expected"),
    [([1900.0], True), ([2100.0], False), ([5.0, 6.0] * 32 + [450.0], True), ([100.0, 110.0] * 32, False)],
    ids=["short", "long", "interrupted once", "unsteady"],
)
def test_only_short_and_steady_calls_are_timed_beside_startups(samples_us, expected):
    assert tolerates_startups(samples_us) == expected


def test_a_few_samples_stand_beside_startups_only_if_none_was_interrupted():
    assert tolerates_startups([900.0, 901.0, 902.0], is_complete=True)
    assert tolerates_startups([900.0, 1350.0, 1351.0])
    assert not tolerates_startups([900.0, 1350.0, 1351.0], is_complete=True)


@pytest.mark.parametrize(
    ("was_shared", "expected_us", "hold"),
    [(True, 10, "timing"), (True, 5000, "exclusive"), (False, 10, "exclusive")],
)
def test_startups_go_on_only_on_a_shared_gpu_and_beside_short_calls(was_shared, expected_us, hold):
    with timing(was_shared=was_shared) as gpu:
        with gpu.sampler.expecting(expected_us):
            gpu.sampler.sample(rounds_of(gpu, 10), 1)
        assert (gpu.modes, gpu.device_handle.held) == ([hold], "shared")


def test_a_call_that_proves_long_is_timed_again_without_startups():
    with timing() as gpu:
        assert set(gpu.sampler.sample(rounds_of(gpu, 5400, 5000), 1)) == {5000}
        assert gpu.modes == ["timing", "exclusive"]


@pytest.mark.parametrize("busy", [{"waiting_us": 2000}, {"flushing_us": 100}], ids=["a kernel", "copies"])
def test_rounds_beside_other_work_are_dropped_and_in_the_end_get_the_evaluation_repeated(busy):
    disturbed = busy_after_a_round(IDLE.model_copy(update=busy))
    with timing(*disturbed * 2) as gpu:
        assert set(gpu.sampler.sample(rounds_of(gpu, 900, 900, 10), 1)) == {10}
        assert gpu.modes == ["timing", "timing", "exclusive"]
    with timing(*disturbed * 3, then=disturbed[-1]) as gpu, pytest.raises(Contention):
        gpu.sampler.sample(rounds_of(gpu, *[900] * 4), 1)


@pytest.mark.parametrize(
    ("probes", "is_quiet"),
    [([IDLE], True), ([BUSY, IDLE, IDLE, IDLE], True), ([BUSY, IDLE, IDLE] * 9, False)],
    ids=["quiet", "interrupted once", "lucky beside a kernel"],
)
def test_after_a_busy_probe_one_quiet_probe_is_not_enough(probes, is_quiet):
    with timing(*probes, then=BUSY) as gpu:
        assert gpu.contention.is_quiet() == is_quiet


def test_a_round_waits_for_the_queued_work_of_an_evaluation_that_is_under_way_and_for_no_other():
    with timing(*[BUSY] * 99) as gpu, gpu.lock.admit(1, gpu.device_handle.budgets.fresh_copy()) as other:
        other.hold("shared")
        assert set(gpu.sampler.sample(rounds_of(gpu, 10), 1)) == {10}
    with timing(*[BUSY] * 99) as gpu, pytest.raises(Contention):
        gpu.sampler.sample(rounds_of(gpu), 1)


def test_an_evaluation_that_is_alone_waits_for_the_gpu_at_no_cost_to_the_submission():
    with timing(IDLE, *[BUSY] * 19, was_shared=False) as gpu:
        samples_us = gpu.sampler.sample(rounds_of(gpu, 900, 10), 1)
        assert (set(samples_us), gpu.device_handle.budgets.running.left_s) == ({10}, 59)


@pytest.mark.parametrize("probes", [[BUSY], busy_after_a_round()], ids=["always", "after each round"])
def test_a_gpu_that_is_never_quiet_gives_no_samples(probes):
    with timing(*probes * 999, was_shared=False) as gpu, pytest.raises(GpuBusy):
        gpu.sampler.sample(rounds_of(gpu, *[900] * 99), 1)


@pytest.mark.parametrize(("is_slow", "samples"), [(False, 3), (True, 1)])
def test_a_call_that_is_far_slower_than_the_reference_gets_one_sample(is_slow, samples):
    with timing() as gpu, gpu.sampler.expecting(600_000):
        assert len(gpu.sampler.sample(lambda: [600_000], 0, is_slow=is_slow)) == samples


@pytest.mark.parametrize(
    ("is_busy", "verdict", "unchecked_samplings"),
    [
        (lambda run, has_candidate: run == 1 and has_candidate, "accepted", 0),
        (lambda run, has_candidate: has_candidate, "accepted", 1),
        (lambda run, has_candidate: not has_candidate, "system_error", 0),
    ],
    ids=["a foreign process leaves", "the submission's own work", "a foreign process stays"],
)
@pytest.mark.slow
def test_work_on_the_gpu_is_the_submissions_only_if_it_comes_and_goes_with_it(
    judge, monkeypatch, is_busy, verdict, unchecked_samplings
):
    runs, unchecked, make = [], [], CaseTimer.__init__

    def make_and_count(timer, rounds, *arguments, **options):
        runs.append(rounds)
        make(timer, rounds, *arguments, **options)

    def sample(sampler, run_round, sampling_s, *, needs_quiet=True, is_slow=False):
        if not needs_quiet:
            unchecked.append(len(runs))
        elif is_busy(len(runs), runs[-1].has_candidate):
            raise GpuBusy("busy")
        return [10.0]

    monkeypatch.setattr(CaseTimer, "__init__", make_and_count)
    monkeypatch.setattr(Sampler, "sample", sample)
    request = SubmissionRequest(source=PLAIN, reference=RELU, require_own_kernel=False)
    result = judge.evaluate_with_retries(Task(request, None, "seed"), lambda _: None)
    assert (result.verdict, unchecked) == (verdict, [2] * unchecked_samplings)


@pytest.mark.parametrize(
    ("setting", "gibibytes", "cores", "host_gibibytes", "expected"),
    [
        (None, 80, 64, 128, 16),
        (None, 80, 64, 24, 12),
        (None, 80, 4, 24, 4),
        (None, 8, 64, 24, 2),
        (None, 2, 64, 24, 1),
        (3, 8, 2, 24, 3),
        (None, None, 8, 24, 1),
    ],
)
def test_the_default_concurrency_fits_the_gpu_and_the_host(
    monkeypatch, setting, gibibytes, cores, host_gibibytes, expected
):
    share = HostShare(cores, host_gibibytes << 30)
    monkeypatch.setattr("kerneljudge_worker.device.admission.share_of", lambda _: share)
    gpu = gibibytes and SimpleNamespace(memory=lambda: DeviceMemory(gibibytes << 30, 0))
    assert concurrency_of(Settings(concurrency=setting), gpu) == expected
