"""Who is blamed when the GPU stays busy, against a stand-in for the GPU."""

import pytest

from kerneljudge_worker.exceptions import EndedInError, Refusal
from kerneljudge_worker.rounds import long_calls
from kerneljudge_worker.rounds.long_calls import LongCallGuard
from tests.worker.device.test_lock import StandInProcess
from tests.worker.timing.stand_in_gpu import BUSY, IDLE, timing


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    for name in ("_PROBE_EVERY_S", "_PATIENCE_S", "_MIN_LIMIT_S"):
        monkeypatch.setattr(long_calls, name, 0)


def guard(gpu, limit_s, end_candidate):
    gpu.device_handle.attach(candidate := StandInProcess())
    probe = gpu.timer.probe
    gpu.timer.probe = lambda: pytest.fail("it could queue more work") if candidate.is_running else probe()
    LongCallGuard(gpu.device_handle, gpu.contention, limit_s, end_candidate).check()
    return candidate


@pytest.mark.parametrize("busy_probes", [0, 50], ids=["on the host", "its work ends in time"])
def test_a_long_step_goes_on_once_the_gpu_is_quiet(busy_probes):
    with timing(*[BUSY] * busy_probes) as gpu:
        assert guard(gpu, 1000, pytest.fail).is_running


def test_work_that_ends_with_the_candidate_is_its_timeout():
    with timing(then=BUSY) as gpu, pytest.raises(Refusal, match="kept the GPU busy") as raised:
        guard(gpu, 0, lambda: setattr(gpu.timer, "probe", lambda: IDLE))
    assert raised.value.verdict == "timeout"


def test_work_that_outlasts_the_candidate_is_not_its_fault():
    with timing(then=BUSY) as gpu, pytest.raises(EndedInError):
        guard(gpu, 0, lambda: None)
