"""How much of a GPU a timing asks for, against a stand-in for the referee's soundings."""

import contextlib
import threading
from types import SimpleNamespace

import pytest

from kerneljudge.settings import Settings
from kerneljudge_sandbox.ipc.referee_messages import ContentionProbed
from kerneljudge_worker.budgets import TimeBudgets
from kerneljudge_worker.device.admission import concurrency_of
from kerneljudge_worker.device.lock import DeviceLock
from kerneljudge_worker.device.nvml import Memory
from kerneljudge_worker.exceptions import Crowded
from kerneljudge_worker.timing.interference import Quiet, is_robust

IDLE = ContentionProbed(waiting_us=20, flushing_us=65)


@contextlib.contextmanager
def timing(*soundings, company=True):
    """The first sounding is the rehearsal's."""
    answers = iter(soundings)
    with DeviceLock(100).admit(1, TimeBudgets(60, Settings(), threading.Event())) as device_handle:
        device_handle.had_company = company
        rounds = SimpleNamespace(
            device_handle=device_handle, referee=SimpleNamespace(ask=lambda *_: next(answers))
        )
        quiet = Quiet(rounds, SimpleNamespace(gpu=object(), flushes_us=[]))
        quiet.calibrate()
        yield quiet, device_handle


@pytest.mark.parametrize(
    ("samples_us", "expected"),
    [([1900.0], True), ([2100.0], False), ([5.0, 6.0] * 8 + [450.0], True), ([100.0, 110.0] * 8, False)],
    ids=["short", "long", "interrupted once", "unsteady"],
)
def test_only_short_and_steady_calls_are_timed_beside_the_turnover(samples_us, expected):
    assert is_robust(samples_us) == expected


def test_a_few_samples_stand_beside_the_turnover_only_if_none_was_interrupted():
    assert is_robust([900.0, 901.0, 902.0], are_all=True)
    assert is_robust([900.0, 1350.0, 1351.0])
    assert not is_robust([900.0, 1350.0, 1351.0], are_all=True)


@pytest.mark.parametrize(
    ("company", "expected_us", "hold"), [(True, 10, "timing"), (True, 5000, "sole"), (False, 10, "sole")]
)
def test_the_turnover_goes_on_only_in_company_and_beside_short_calls(company, expected_us, hold):
    with timing(IDLE, company=company) as (quiet, device_handle):
        quiet.take_device(expected_us)
        assert device_handle.held == hold


def test_a_baseline_that_proves_long_is_timed_again_without_the_turnover():
    with timing(IDLE, IDLE, IDLE) as (quiet, device_handle):
        quiet.take_device(10)
        assert [quiet.accepts([[10], [5000]]) for _ in range(2)] == [False, True]
        assert device_handle.held == "sole"


@pytest.mark.parametrize("busy", [{"waiting_us": 2000}, {"flushing_us": 100}], ids=["a kernel", "copies"])
def test_a_gpu_that_is_still_busy_without_the_turnover_gets_the_evaluation_repeated(busy):
    with timing(IDLE, *[IDLE.model_copy(update=busy)] * 2) as (quiet, _):
        quiet.take_device(10)
        assert not quiet.accepts([[10], [10]])
        with pytest.raises(Crowded):
            quiet.accepts([[10], [10]])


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
    gpu = gibibytes and SimpleNamespace(memory=lambda: Memory(gibibytes << 30, 0))
    assert concurrency_of(Settings(concurrency=setting), gpu) == expected
