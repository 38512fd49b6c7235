"""The lock mode that a timing asks for, and what follows a disturbance, against a stand-in for the GPU."""

from types import SimpleNamespace

import pytest

from kerneljudge import SubmissionRequest
from kerneljudge.settings import Settings
from kerneljudge_worker.device.admission import concurrency_of
from kerneljudge_worker.device.nvml import DeviceMemory
from kerneljudge_worker.evaluation.task import Task
from kerneljudge_worker.exceptions import Contention, GpuBusy
from kerneljudge_worker.timing import sampling
from kerneljudge_worker.timing.sampling import Sampler, tolerates_startups
from tests.support.kernels import PLAIN, RELU
from tests.worker.timing.stand_in_gpu import BUSY, IDLE, timing


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr(sampling, "_PAUSE_S", 0)


def rounds_of(*times_us):
    """Return a function whose every call gives a round of 24 equal times, the next of those given."""
    left = iter(times_us)
    return lambda: [next(left)] * 24


@pytest.mark.parametrize(
    ("samples_us", "expected"),
    [([1900.0], True), ([2100.0], False), ([5.0, 6.0] * 8 + [450.0], True), ([100.0, 110.0] * 8, False)],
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
        gpu.sampler.lock_for_timing(expected_us)
        assert gpu.device_handle.held == hold


def test_a_call_that_proves_long_is_timed_again_without_startups():
    with timing() as gpu:
        gpu.sampler.lock_for_timing(10)
        assert set(gpu.sampler.sample(rounds_of(5400, 5000), 1)) == {5000}
        assert gpu.device_handle.held == "exclusive"


@pytest.mark.parametrize("busy", [{"waiting_us": 2000}, {"flushing_us": 100}], ids=["a kernel", "copies"])
def test_a_round_beside_other_work_is_dropped_and_a_second_one_gets_the_evaluation_repeated(busy):
    with timing(IDLE.model_copy(update=busy)) as gpu:
        gpu.sampler.lock_for_timing(10)
        assert set(gpu.sampler.sample(rounds_of(900, 10), 1)) == {10}
        assert gpu.device_handle.held == "exclusive"
    with timing(*[IDLE.model_copy(update=busy)] * 2) as gpu:
        gpu.sampler.lock_for_timing(10)
        with pytest.raises(Contention):
            gpu.sampler.sample(rounds_of(900, 900), 1)


def test_an_evaluation_that_is_alone_waits_for_the_gpu_at_no_cost_to_the_submission():
    with timing(*[BUSY] * 9, was_shared=False) as gpu:
        budget, run_round = gpu.device_handle.budgets.running, rounds_of(900, 10)

        def costly_round():
            budget.left_s -= 1
            return run_round()

        gpu.sampler.lock_for_timing()
        assert (set(gpu.sampler.sample(costly_round, 1)), budget.left_s) == ({10}, 59)


@pytest.mark.parametrize("probes", [[BUSY] * 99, [BUSY, IDLE] * 99], ids=["always", "after each round"])
def test_a_gpu_that_is_never_quiet_gives_no_samples(probes):
    with timing(*probes, was_shared=False) as gpu:
        gpu.sampler.lock_for_timing()
        with pytest.raises(GpuBusy):
            gpu.sampler.sample(lambda: [900] * 24, 1)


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
    runs, unchecked, make = [], [], Sampler.__init__

    def make_and_count(sampler, rounds, history):
        runs.append(rounds)
        make(sampler, rounds, history)

    def sample(sampler, run_round, sampling_s, *, needs_quiet=True):
        if not needs_quiet:
            unchecked.append(len(runs))
        elif is_busy(len(runs), runs[-1].has_candidate):
            raise GpuBusy("busy")
        return [10.0]

    monkeypatch.setattr(Sampler, "__init__", make_and_count)
    monkeypatch.setattr(Sampler, "sample", sample)
    request = SubmissionRequest(source=PLAIN, reference=RELU, require_own_kernel=False)
    result = judge.evaluate_with_retries(Task(request, None, "seed"), lambda _: None)
    assert (result.verdict, unchecked) == (verdict, [2] * unchecked_samplings)


@pytest.mark.parametrize(
    ("setting", "gibibytes", "cores", "expected"),
    [
        (None, 80, 64, 16),
        (None, 80, 4, 4),
        (None, 8, 64, 2),
        (None, 2, 64, 1),
        (3, 8, 2, 3),
        (None, None, 8, 1),
    ],
)
def test_the_default_concurrency_fits_the_gpu_and_the_cores(monkeypatch, setting, gibibytes, cores, expected):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(cores))
    gpu = gibibytes and SimpleNamespace(memory=lambda: DeviceMemory(gibibytes << 30, 0))
    assert concurrency_of(Settings(concurrency=setting), gpu) == expected
