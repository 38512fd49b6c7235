"""A workload's tolerance: alone, as its benchmark applies it, and beside our own rule."""

import pytest
import torch

from kerneljudge_problems import Problem, WorkloadTolerance
from kerneljudge_sandbox.referee.check.benchmark_rule import compare_by_benchmark, has_forbidden_values
from kerneljudge_sandbox.referee.check.compare import compare
from kerneljudge_sandbox.referee.check.tolerance import ToleranceRule

EXPECTED = torch.tensor([1.0, -1.0]).repeat(500).view(10, 100)
FLASHINFER = {"rule": "flashinfer", "matched_share": 1}


def off(error, count=1000):
    actual = EXPECTED.clone()
    actual.view(-1)[-count:] += error
    return actual


@pytest.mark.parametrize(
    ("actual", "rule", "by_theirs", "by_ours"),
    [
        (off(0.019), {}, True, True),
        (off(0.021), {}, False, False),
        (off(0.05, 10), {}, True, True),
        (off(0.05, 11), {}, False, False),
        (off(0.05, 1), {"max_error": 0.04}, False, False),
        (off(1, 1), {}, True, False),
        (off(torch.nan, 1), {}, False, False),
        (off(0.5), {"atol": 17}, True, False),
        (EXPECTED * 0, {"atol": 17}, False, False),
        (off(2e-5), {"atol": 0, "rtol": 0}, False, True),
        (off(0.009), FLASHINFER, True, True),
        (off(0.019), FLASHINFER, False, True),
        (off(0.05, 1), FLASHINFER, False, False),
    ],
)
def test_ours_takes_rounding_from_their_rule_and_nothing_else(actual, rule, by_theirs, by_ours):
    rule = WorkloadTolerance(**rule)
    ours = ToleranceRule(Problem(), rule).tolerance(0, torch.float32, 1, given=True)
    theirs = compare_by_benchmark(actual, EXPECTED, rule)
    assert (not theirs.mismatch, not compare(actual, EXPECTED, ours).mismatch) == (by_theirs, by_ours)


def test_integers_must_be_equal_under_ours():
    expected, rule = torch.arange(1000, 2000), WorkloadTolerance()
    assert not compare_by_benchmark(expected + 1, expected, rule).mismatch
    assert compare(
        expected + 1, expected, ToleranceRule(Problem(), rule).tolerance(0, torch.int64, 1500, given=True)
    ).mismatch


def test_minus_infinity_passes_only_where_it_is_allowed_and_expected():
    expected, allowing = off(-torch.inf, 500), WorkloadTolerance(allows_minus_infinity=True)
    assert has_forbidden_values(expected, WorkloadTolerance())
    assert not has_forbidden_values(expected, allowing)
    found = compare_by_benchmark(expected * 1.01, expected, allowing)
    assert (found.mismatch, found.max_rel_error) == (None, pytest.approx(0.01, rel=1e-3))
    assert compare_by_benchmark(off(-torch.inf, 501), expected, allowing).mismatch
    assert compare_by_benchmark(off(-torch.inf, 499), expected, allowing).mismatch
