"""The lock mode that a timing asks for, against a stand-in for the referee's contention probes."""

import contextlib
import threading
from types import SimpleNamespace

import pytest

from kerneljudge.settings import Settings
from kerneljudge_sandbox.ipc.referee_messages import ContentionProbed
from kerneljudge_worker.budgets import TimeBudgets
from kerneljudge_worker.device.admission import concurrency_of
from kerneljudge_worker.device.lock import DeviceLock
from kerneljudge_worker.device.nvml import DeviceMemory
from kerneljudge_worker.exceptions import Contention
from kerneljudge_worker.timing.history import CalibrationHistory
from kerneljudge_worker.timing.interference import InterferenceGuard, tolerates_startups

IDLE = ContentionProbed(waiting_us=20, flushing_us=65)


@contextlib.contextmanager
def timing(*probes, was_shared=True):
    """Yield a guard and its device handle. The first of the probes answers the calibration."""
    answers = iter(probes)
    with DeviceLock(100).admit(1, TimeBudgets(60, Settings(), threading.Event())) as device_handle:
        device_handle.was_shared = was_shared
        rounds = SimpleNamespace(
            processes=SimpleNamespace(gpu=object()),
            device_handle=device_handle,
            referee=SimpleNamespace(ask=lambda *_: next(answers)),
        )
        interference = InterferenceGuard(rounds, CalibrationHistory())
        interference.calibrate()
        yield interference, device_handle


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
    with timing(IDLE, was_shared=was_shared) as (interference, device_handle):
        interference.lock_for_timing(expected_us)
        assert device_handle.held == hold


def test_a_baseline_that_proves_long_is_timed_again_without_startups():
    with timing(IDLE, IDLE, IDLE) as (interference, device_handle):
        interference.lock_for_timing(10)
        assert [interference.accepts([[10], [5000]]) for _ in range(2)] == [False, True]
        assert device_handle.held == "exclusive"


@pytest.mark.parametrize("busy", [{"waiting_us": 2000}, {"flushing_us": 100}], ids=["a kernel", "copies"])
def test_a_gpu_that_is_still_busy_without_startups_gets_the_evaluation_repeated(busy):
    with timing(IDLE, *[IDLE.model_copy(update=busy)] * 2) as (interference, _):
        interference.lock_for_timing(10)
        assert not interference.accepts([[10], [10]])
        with pytest.raises(Contention):
            interference.accepts([[10], [10]])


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
