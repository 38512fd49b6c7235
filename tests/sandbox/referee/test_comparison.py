"""The comparison of outputs, its tolerances, and its description of a wrong output."""

import math
from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kerneljudge_problems import Problem, Tolerance
from kerneljudge_sandbox.ipc.referee_messages import CheckPassed
from kerneljudge_sandbox.referee.check.compare import compare
from kerneljudge_sandbox.referee.check.tolerance import ToleranceRule, scaled_tolerance
from kerneljudge_sandbox.referee.chunks import ValueStats, chunks, same_bytes

TOLERANCE = Tolerance(rtol=0.01, atol=0.1)
DTYPES = st.sampled_from(
    "double float half bfloat16 float8_e4m3fn float8_e5m2 complex64 int64 int8 uint8 uint16 bool".split()
).map(lambda name: getattr(torch, name))


def default_tolerance(expected):
    return scaled_tolerance(expected, ValueStats(chunks(expected)).rms)


@st.composite
def any_bytes(draw):
    """Two tensors of one type and shape, as a candidate could leave them."""
    dtype, shape = draw(DTYPES), draw(st.lists(st.integers(0, 4), max_size=3))
    size = math.prod(shape) * dtype.itemsize
    pair = [list(draw(st.binary(min_size=size, max_size=size))) for _ in range(2)]
    return [
        torch.tensor([*data, *bytes(8)], dtype=torch.uint8)[:size].view(dtype).view(shape) for data in pair
    ]


@given(st.lists(st.tuples(st.floats(width=32), st.floats(width=32)), max_size=20))
def test_the_comparison_agrees_with_allclose(pairs):
    actual, expected = torch.tensor(pairs).reshape(-1, 2).unbind(1)
    outcome = compare(actual, expected, TOLERANCE)
    assert (outcome.mismatch is None) == torch.allclose(actual, expected, 0.01, 0.1, equal_nan=True)


@given(any_bytes())
def test_any_bytes_give_an_answer_that_can_be_sent(pair):
    actual, expected = pair
    outcome = compare(actual, expected, default_tolerance(expected))
    CheckPassed(
        max_abs_error=outcome.max_abs_error,
        tolerance_used=outcome.tolerance_used,
        degenerate=False,
    )
    assert len(outcome.mismatch or "") < 500
    assert compare(expected, expected, default_tolerance(expected)).mismatch is None


@given(any_bytes(), st.integers(1, 7))
def test_the_size_of_a_chunk_changes_nothing(pair, size):
    whole = compare(*pair, TOLERANCE)
    with mock.patch("kerneljudge_sandbox.referee.chunks.CHUNK_ELEMENTS", size):
        assert compare(*pair, TOLERANCE) == whole


@given(st.integers(-30, 30), st.integers(0, 99), st.integers(0, 2**32))
def test_at_any_scale_rounding_passes_and_one_wrong_element_or_zeros_do_not(exponent, index, seed):
    expected = torch.randn(100, generator=torch.Generator().manual_seed(seed)) * 10.0**exponent
    tolerance, wrong = default_tolerance(expected), expected.clone()
    wrong[index] += 10.0 ** (exponent - 2)
    assert compare(expected * (1 + 1e-5), expected, tolerance).mismatch is None
    assert compare(torch.zeros(100), expected, tolerance).mismatch
    assert compare(wrong, expected, tolerance).mismatch.startswith("1 of 100 ")
    assert f"at [{index}]" in compare(wrong, expected, tolerance).mismatch


@given(st.lists(st.floats(width=32), min_size=1, max_size=20), st.integers(1, 7))
def test_the_statistics_are_those_of_the_finite_values_at_any_scale(values, size):
    finite = [value for value in values if math.isfinite(value)]
    stats = ValueStats(torch.tensor(values).split(size))
    assert (stats.largest, stats.not_finite) == (
        max(map(abs, finite), default=0),
        len(values) - len(finite),
    )
    assert stats.rms == pytest.approx(math.hypot(*finite) / math.sqrt(len(finite) or 1), rel=1e-5, abs=0)


@pytest.mark.parametrize(("error", "passes"), [(0, True), (0.1, True), (0.1995, True), (-0.2005, False)])
def test_the_largest_error_and_the_share_of_the_tolerance_are_exact_up_to_its_edge(error, passes):
    outcome = compare(torch.tensor([1, -10 + error]), torch.tensor([1.0, -10]), TOLERANCE)
    assert (outcome.max_abs_error, outcome.tolerance_used) == pytest.approx(
        (abs(error), abs(error) / 0.2), 1e-4
    )
    assert (outcome.mismatch is None) == passes


@pytest.mark.parametrize(("start", "size"), [(0, 0), (0, 8), (2, 8), (1, 8), (4, 7)])
def test_a_changed_byte_is_found_at_any_alignment(start, size):
    private, shared = torch.zeros(size, dtype=torch.uint8), torch.zeros(16, dtype=torch.uint8)
    assert same_bytes(shared[start : start + size], private)
    shared[start + size - 1] = 1
    assert same_bytes(shared[start : start + size], private) == (size == 0)


def test_integers_must_be_equal_however_large():
    assert compare(torch.tensor([2**60 + 1]), torch.tensor([2**60]), TOLERANCE).mismatch
    assert not compare(torch.tensor([2**60]), torch.tensor([2**60]), TOLERANCE).mismatch


def test_the_default_tolerance_follows_the_type_and_the_finite_values():
    values = torch.tensor([3.0, -3.0, math.inf, math.nan])
    assert default_tolerance(values).model_dump() == pytest.approx({"rtol": 1e-4, "atol": 3e-4})
    assert default_tolerance(values.half()).model_dump() == pytest.approx({"rtol": 1e-2, "atol": 3e-2})


def test_a_sum_that_cancels_by_chance_keeps_its_usual_tolerance():
    tolerance_rule, output = ToleranceRule(Problem()), torch.zeros(())
    atols = [tolerance_rule.tolerance(0, output, rms, given=True).atol for rms in (10, 10, 1e-3, 50)]
    assert atols == pytest.approx([1e-3, 1e-3, 1e-3, 5e-3])


def test_a_declared_tolerance_grows_only_with_inputs_that_we_made_larger():
    tolerance_rule, output = ToleranceRule(Problem(tolerance=TOLERANCE)), torch.zeros(())
    calls = [(2, True), (16, False), (0.1, False), (4, True)]
    atols = [tolerance_rule.tolerance(0, output, rms, given=given).atol for rms, given in calls]
    assert atols == pytest.approx([0.1, 0.8, 0.1, 0.1])


@pytest.mark.parametrize(
    ("mistake", "ending"),
    [
        ("y[-1] += 1", "They are all in the last row."),
        ("y[:, -3:] += 1", "They are all in the last 3 columns."),
        ("y[8:16, :4] += 1", "They are all in rows 8 to 15 and the first 4 columns."),
        ("y.view(-1)[-97:] += 1", "in the last 97 elements, as from a tail block that is not handled."),
        ("y[-1, -1] += 1", "It is the last element."),
        ("y[3, 4] = y[20, 60] = math.nan", "got nan, expected 2.2. All of the wrong values are NaN."),
        ("y *= 2", "Each is 2 times the expected value."),
        ("y.zero_()", "All of the wrong values are zero."),
        ("y.view(-1)[1::7] += 1; y[2, 3] = -7", "The worst is at [2, 3]: got -7, expected 2.2."),
    ],
)
def test_a_mismatch_report_names_the_pattern_where_there_is_one(mistake, ending):
    expected = 1 + torch.rand(33, 65, generator=torch.Generator().manual_seed(0))
    expected[2, 3] = expected[3, 4] = 2.2
    y = expected.clone()
    exec(mistake, {"y": y, "math": math})
    assert compare(y, expected, TOLERANCE).mismatch.endswith(ending)
