"""The statistics and the scores."""

import pytest
from pydantic import ValidationError

from kerneljudge import Result, Verdict
from kerneljudge_problems import Points, Problem
from kerneljudge_sandbox.ipc.candidate_messages import KernelSummary
from kerneljudge_worker.evaluation.result import _describe_host_bound, with_queue_time
from kerneljudge_worker.evaluation.scoring import score_cases
from kerneljudge_worker.rounds.case_record import CaseRecord
from kerneljudge_worker.timing.estimates import estimate, has_enough


@pytest.mark.parametrize(
    ("count", "ranks"), [(1, (1, 1)), (6, (1, 6)), (10, (2, 9)), (25, (8, 18)), (100, (40, 61))]
)
def test_the_interval_of_a_median_uses_the_binomial_ranks(count, ranks):
    found = estimate([float(n) for n in range(count, 0, -1)])
    assert (found.median_us, found.interval_us) == ((count + 1) / 2, ranks)


def test_sampling_stops_when_the_interval_is_tight_or_time_is_up():
    steady, noisy = [100.0] * 30, [100.0 + 10 * n for n in range(30)]
    assert has_enough(steady, out_of_time=False)
    assert not has_enough(noisy, out_of_time=False)
    assert has_enough(noisy, out_of_time=True)
    assert not has_enough(steady[:5], out_of_time=False)
    assert has_enough(steady[:6], out_of_time=False, are_costly=True)
    assert not has_enough(steady[:5], out_of_time=False, are_costly=True)
    assert not has_enough(noisy[:6], out_of_time=False, are_costly=True)
    assert not has_enough(steady[:2], out_of_time=True)


@pytest.mark.parametrize(("speedup", "points"), [(0.5, 0), (1, 0), (1.5, 50), (2, 75), (3, 100), (10, 100)])
def test_points_are_linear_in_time(speedup, points):
    assert Points(full_speedup=3).score(speedup) == pytest.approx(points)


def test_cases_are_combined_by_geometric_means():
    records = [
        CaseRecord({}, flops=2e9, bytes_moved=1e6, times_us=[10.0], baselines_us={"a": [20.0], "b": [5.0]}),
        CaseRecord({}, times_us=[40.0], baselines_us={"a": [320.0], "b": [40.0]}),
    ]
    result = score_cases(records, Problem())
    assert (result.time_us, result.baseline_us, result.score) == pytest.approx((20, 80, 4))
    assert (result.baseline, result.timing_verified) == ("a", True)
    first = result.cases[0]
    assert (first.speedups, first.tflops, first.gb_per_s) == ({"a": 2, "b": 0.5}, 200, 100)


def test_the_hosts_time_is_reported_and_never_scored():
    def scores(host_us):
        record = CaseRecord({}, times_us=[10.0], baselines_us={"a": [20.0]}, host_us=host_us)
        return score_cases([record], Problem())

    slow, forged = scores([30, 40, 900]), scores([0])
    assert (slow.host_us, slow.cases[0].host_us, forged.host_us) == (pytest.approx(40), 40, None)
    assert (slow.time_us, slow.score) == (forged.time_us, forged.score)


@pytest.mark.parametrize(
    ("host_us", "kernels_us", "is_bound"),
    [(1280, 48, True), (447, 24, True), (128, 13, False), (285, 111, False), (3200, 3000, False)],
)
def test_a_call_is_bound_by_the_host_if_it_takes_much_longer_there(host_us, kernels_us, is_bound):
    kernel = KernelSummary(name="kernel", own=True, count=1, time_us=kernels_us)
    record = CaseRecord({}, host_us=[host_us], profiles=[[kernel]])
    assert ("bound by the host" in (_describe_host_bound(record) or "")) == is_bound


def test_both_intervals_include_the_calibrations_uncertainty():
    record = CaseRecord({}, times_us=[10.0, 11.0], baselines_us={"a": [20.0]}, uncertainty_us=0.25)
    (case,) = score_cases([record], Problem()).cases
    assert (case.interval_us, case.baseline_interval_us) == ((9.75, 11.25), (19.75, 20.25))


def test_a_result_is_validated_again_when_the_worker_amends_it():
    refused = Result.refusal(Verdict.WRONG_ANSWER, "no")
    assert with_queue_time(with_queue_time(refused, 1.5), 2).phases.queue_s == 3.5
    with pytest.raises(ValidationError):
        with_queue_time(refused.model_copy(update={"score": 1}), 2)


def test_a_score_must_fit_its_verdict():
    nulls = {
        verdict for verdict in Verdict if verdict != "accepted" and Result.refusal(verdict, "").score is None
    }
    assert nulls == {"unsupported", "problem_error", "system_error"}
    assert len(Result.refusal(Verdict.TIMEOUT, "x" * 5000).message) == 2000
    for verdict, score in (("wrong_answer", 1), ("wrong_answer", None), ("system_error", 0)):
        with pytest.raises(ValidationError):
            Result(verdict=verdict, message="", score=score)
