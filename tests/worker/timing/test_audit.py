"""The decision whether a claimed time stands, on readings such as a GPU gives."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from kerneljudge.models.results import Verdict
from kerneljudge_sandbox.ipc.probe_messages import PeakRates
from kerneljudge_sandbox.ipc.referee_messages import ClockReading, RefereeOverhead
from kerneljudge_worker.exceptions import TimeDisputed
from kerneljudge_worker.timing.audit_rules import (
    disturbance_us,
    excused,
    find,
    floor_us,
    objection,
    switching_us,
    undisturbed_us,
)
from kerneljudge_worker.timing.measure import CaseTimer, choose_baseline_samples
from tests.support.harness import evaluate_named
from tests.support.kernels import PLAIN, RELU, declared

SWITCH_US = 290
HANDLING = RefereeOverhead(total_us=400, revealing_us=250, small_copy_us=0, large_copy_us=150)
NOISE = st.lists(st.floats(0, 5000), max_size=8).map(lambda late: [0, *late])


def reading(call_us, *, queued=True, copied=False, interrupted_us=0, late_us=0):
    return ClockReading(
        elapsed_us=HANDLING.total_us + SWITCH_US + call_us + interrupted_us + late_us,
        answering_us=20 + late_us,
        revealing_us=HANDLING.revealing_us + interrupted_us,
        queued=queued,
        copied=copied,
    )


def finding(claimed_us, *readings):
    return find(claimed_us, list(readings), HANDLING, SWITCH_US)


@given(st.floats(1, 1e6), NOISE, st.booleans(), st.booleans(), st.floats(0, 4000))
def test_a_true_claim_stands_whatever_the_noise(call_us, noise, queued, copied, interrupted_us):
    how = {"queued": queued, "copied": copied, "interrupted_us": interrupted_us}
    readings = [reading(call_us + copied * HANDLING.large_copy_us + late, **how) for late in noise]
    assert objection(finding(call_us, *readings), 0) is None


@pytest.mark.parametrize("queued", [True, False])
@pytest.mark.parametrize("copied", [True, False])
@given(call_us=st.floats(200, 1e6), noise=NOISE)
@example(call_us=200, noise=[0])
def test_a_halved_claim_is_refused(queued, copied, call_us, noise):
    taken_us = call_us + copied * HANDLING.large_copy_us
    readings = [reading(taken_us + late, queued=queued, copied=copied) for late in noise]
    assert "clock outside" in objection(finding(call_us / 2, *readings), 0)


@pytest.mark.parametrize("queued", [True, False])
def test_a_time_that_the_outside_clock_did_not_see_stands_unverified(queued):
    found = finding(400, reading(4, queued=queued), reading(400, queued=queued))
    assert (found.is_ruled_out, found.is_verified, found.outside_us) == (False, False, 4)


@given(st.floats(2, 1e6), st.booleans(), st.floats(0, 1))
def test_a_halved_claim_is_never_verified_whatever_is_skipped(call_us, copied, early):
    """The harness says that it copied and does not, and works while the inputs are being revealed."""
    found = finding(
        call_us / 2, reading(call_us * (1 - early), copied=copied, interrupted_us=call_us * early)
    )
    assert found.is_ruled_out or not (found.is_verified or found.is_resolved)


def test_a_referee_that_was_kept_from_its_core_disputes_nothing_and_verifies_nothing():
    found = finding(200, reading(200, late_us=3000))
    assert (found.is_ruled_out, found.is_verified) == (False, False)


def test_one_reading_that_the_referee_slept_through_does_not_excuse_a_halved_claim():
    slept = reading(3000).model_copy(update={"answering_us": 2500})
    assert finding(1500, slept, *[reading(3010)] * 7).is_ruled_out


def test_calls_of_no_work_show_whether_something_else_is_using_the_gpu():
    idle, shared = ([reading(0)] * 8 + [reading(late_us)] * 8 for late_us in (30, 2000))
    assert switching_us(shared, HANDLING) == SWITCH_US
    assert [disturbance_us(readings, HANDLING, SWITCH_US) for readings in (idle, shared)] == [0, 2000]


def test_a_disturbed_calibration_is_replaced_by_the_usual_ones():
    latest_us = [856, 1106, 323, 728, 331, 315, 305, 431]
    used_us = [undisturbed_us(switch_us, latest_us) for switch_us in (305, 331, 431, 1106)]
    assert used_us == [305, 331, 315, 315]
    assert undisturbed_us(856, [856]) == 856
    assert undisturbed_us(856, [856, 310]) == 310


def test_neither_a_steady_foreign_process_nor_one_short_calibration_sets_the_switching_time():
    assert undisturbed_us(435, [305, 310, *[435] * 30]) == 310
    assert undisturbed_us(310, [120, 305, 320, 310]) == 310


@given(st.floats(1, 1e5), st.integers(1, 20))
@example(call_us=38.6, turns=1)
def test_no_time_is_disputed_beside_a_process_that_takes_turns_on_the_gpu(call_us, turns):
    """On an H100 one turn added 2,220 µs to an empty call, and 2,361 µs to a matrix product."""
    assert not excused(finding(call_us, reading(call_us + turns * 2361)), 2220).is_ruled_out
    assert not excused(finding(call_us, reading(2 * call_us + turns * 2361)), 2220).is_verified


def test_a_slight_disturbance_excuses_no_more_than_twice_its_length():
    assert [excused(finding(200, reading(us)), 125).is_ruled_out for us in (525, 535)] == [False, True]


def test_nothing_is_subtracted_for_switching_on_a_gpu_that_has_never_been_idle():
    assert undisturbed_us(2600, [2600, 2610]) == 0


def test_a_short_time_stands_but_is_not_verified():
    assert not finding(5, reading(5)).is_verified
    assert finding(100, reading(100)).is_verified


def test_the_hardwares_limits_refuse_what_the_outside_clock_cannot():
    peaks = PeakRates(flops_per_us=4e9, bytes_per_us=4e6, cache_bytes=50_000_000)
    assert floor_us(peaks, 4e11, 0) == floor_us(peaks, None, 450e6) == pytest.approx(100)
    assert "needs at least 100.0 µs" in objection(finding(20, reading(120, copied=True)), 100)
    assert "needs at least 0.5 µs" in objection(finding(0.1, reading(3)), 0)
    assert objection(finding(20, reading(20)), 100) is None  # It has found a way to do less.


@pytest.mark.parametrize(("disputes", "verdict"), [(1, "accepted"), (9, "rule_violation")])
def test_a_disputed_time_is_refused_only_if_it_recurs_with_new_inputs(judge, monkeypatch, disputes, verdict):
    finish_case, seeds = CaseTimer.finish_case, []

    def dispute(timing, record):
        seeds.extend(step.seed for step in timing._rounds.referee.history if step.kind == "load_problem")
        if len(seeds) <= disputes:
            raise TimeDisputed(Verdict.RULE_VIOLATION, "Too fast.")
        finish_case(timing, record)

    monkeypatch.setattr(CaseTimer, "finish_case", dispute)
    result = evaluate_named(
        judge,
        PLAIN,
        declared(RELU, "cases=[{'n': 1}]").replace("get_inputs()", "get_inputs(n)"),
        require_own_kernel=False,
    )
    assert (result.verdict, len(seeds), len(set(seeds))) == (verdict, 2, 2), result.message


def test_a_baseline_that_is_faster_alone_is_taken_as_it_is_alone():
    assert choose_baseline_samples([300, 310, 100], [100, 101, 99]) == [100, 101, 99]
    assert choose_baseline_samples([102, 101, 100], [100, 101, 99]) == [102, 101, 100]
