"""The overhead that is subtracted from a reading, on readings such as a GPU gives."""

from unittest import mock

import pytest

from kerneljudge_worker.device.referees import Referee, RefereeKey
from kerneljudge_worker.exceptions import Contention
from kerneljudge_worker.rounds.case_record import CaseRecord
from kerneljudge_worker.timing import calibration
from kerneljudge_worker.timing.calibration import SHORTEST_US, Calibration, Calibrator
from kerneljudge_worker.timing.history import CalibrationHistory
from tests.worker.timing.stand_in_gpu import timing

SMALL = CaseRecord({}, call_bytes=1 << 16)
LARGE = CaseRecord({}, call_bytes=1 << 20)
WITH_WEIGHTS = CaseRecord({}, call_bytes=1 << 10, weight_bytes=1 << 25)


def overheads(history, *rounds_us, record=SMALL, was_shared=True, referee=None, expected_bytes=0):
    """Calibrate on those rounds of readings, and return the overheads of the submission and the baselines."""
    left = iter(rounds_us)
    with (
        timing(was_shared=was_shared) as rounds,
        mock.patch.object(calibration, "run_baseline_round", return_value=[291] * 48),
    ):
        rounds.pair.referee = referee or rounds.pair.referee
        rounds.run_calibration_round = lambda calls, turn: next(left)
        calibrator = Calibrator(rounds, rounds.sampler, history)
        calibrator.calibrate(expected_bytes)
        return calibrator.for_submission(record).overhead_us, calibrator.for_baselines(record).overhead_us


def used_referee():
    return Referee(None, RefereeKey("", "", is_inline=True), evaluations=1)


@pytest.fixture
def history():
    history = CalibrationHistory()
    for overhead_us in (293, 294, 294, 295):
        overheads(history, [overhead_us] * 48)
    return history


def test_a_time_is_the_reading_less_the_overhead_and_never_under_the_shortest():
    assert Calibration(290).times_of([310.5, 291, 13]) == [20.5, SHORTEST_US, SHORTEST_US]


@pytest.mark.parametrize(
    ("record", "expected"), [(SMALL, (296, 291)), (LARGE, (294, 294)), (WITH_WEIGHTS, (294, 294))]
)
def test_a_small_call_gets_its_own_pairs_overhead_and_any_other_the_usual_one(history, record, expected):
    assert overheads(history, [296] * 48, record=record) == expected


def test_interrupted_readings_do_not_raise_the_overhead(history):
    assert overheads(history, [293, 294, 295] * 10 + [450] * 18)[0] == 294
    assert overheads(history, [292] * 10 + [450] * 38, [294] * 48)[0] == 294


def test_a_calibration_that_another_evaluation_slowed_is_never_used(history):
    assert overheads(history, [304] * 48, [294] * 48)[0] == 294
    with pytest.raises(Contention):
        overheads(history, *[[304] * 48] * 4)


def test_slowing_every_calibration_a_little_more_does_not_add_up(history):
    for _ in range(100):
        overheads(history, [298] * 48)
    with pytest.raises(Contention):
        overheads(history, *[[301] * 48] * 4)


def test_one_unusual_pair_of_processes_does_not_change_the_usual_overhead(history):
    assert overheads(history, [299] * 48, record=LARGE, was_shared=False) == (294, 294)
    assert overheads(history, [299] * 48, record=LARGE) == (294.5, 294.5)


@pytest.mark.parametrize("now_us", [250, 340])
def test_a_gpu_whose_speed_has_changed_is_believed_once_an_evaluation_has_it_alone(history, now_us):
    assert overheads(history, [now_us] * 48, record=LARGE, was_shared=False) == (now_us, now_us)
    assert overheads(history, [now_us] * 48, record=LARGE) == (now_us, now_us)


def test_a_referee_that_has_run_a_requests_own_reference_changes_nobody_elses_overhead(history):
    for overhead_us in [1, *[298] * 9]:
        overheads(history, [overhead_us] * 48, referee=used_referee())
    assert overheads(history, [294] * 48, record=LARGE) == (294, 294)


def test_a_call_that_is_known_to_be_large_needs_no_calibration_once_the_usual_overhead_is_settled(history):
    options = {"record": LARGE, "expected_bytes": LARGE.call_bytes}
    for _ in range(4):
        overheads(history, [296] * 48, **options)
    assert overheads(history, **options) == (295.5, 295.5)


def test_a_used_referee_that_has_confirmed_the_usual_overhead_spares_only_its_own_calibrations(history):
    referee, options = used_referee(), {"record": LARGE, "expected_bytes": LARGE.call_bytes}
    assert overheads(history, [296] * 48, referee=referee, **options) == (294, 294)
    assert overheads(history, referee=referee, **options) == (294, 294)
    assert overheads(history, [250] * 48, referee=used_referee(), **options) == (250, 250)
    assert overheads(history, [296] * 48, referee=referee) == (296, 291)
    referee.confirmed_at -= 60
    for _ in range(2):  # One that has found another overhead goes on measuring it.
        assert overheads(history, [250] * 48, referee=referee, **options) == (250, 250)
