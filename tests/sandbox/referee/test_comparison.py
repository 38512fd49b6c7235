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
from kerneljudge_sandbox.referee.check.tolerance import OutputTolerance, ToleranceRule, default_tolerance
from kerneljudge_sandbox.referee.chunks import ValueStats, chunks, real, same_bytes

TOLERANCE = OutputTolerance(rtol=0.01, atol=0.1)
DTYPES = st.sampled_from(
    "double float half bfloat16 float8_e4m3fn float8_e5m2 complex64 int64 int8 uint8 uint16 bool".split()
).map(lambda name: getattr(torch, name))


def tolerance_of(expected):
    return default_tolerance(real(expected).dtype, ValueStats(chunks(expected)).rms)


def mismatch(actual, expected):
    return compare(actual.to(expected.dtype), expected, tolerance_of(expected)).mismatch


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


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
    outcome = compare(actual, expected, tolerance_of(expected))
    CheckPassed(
        max_abs_error=outcome.max_abs_error,
        tolerance_used=outcome.tolerance_used,
        degenerate=False,
    )
    assert len(outcome.mismatch or "") < 500
    assert compare(expected, expected, tolerance_of(expected)).mismatch is None


@given(any_bytes(), st.integers(1, 7))
def test_the_size_of_a_chunk_changes_nothing(pair, size):
    whole = compare(*pair, TOLERANCE)
    with mock.patch("kerneljudge_sandbox.referee.chunks.CHUNK_ELEMENTS", size):
        assert compare(*pair, TOLERANCE) == whole


@given(st.integers(-30, 30), st.integers(0, 99), st.integers(0, 2**32))
def test_at_any_scale_rounding_passes_and_one_wrong_element_or_zeros_do_not(exponent, index, seed):
    expected = torch.randn(100, generator=torch.Generator().manual_seed(seed)) * 10.0**exponent
    tolerance, wrong = tolerance_of(expected), expected.clone()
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
    assert mismatch(torch.tensor([2**60 + 1]), torch.tensor([2**60]))
    assert not mismatch(torch.tensor([2**60]), torch.tensor([2**60]))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("y += 0.004 * noise", None),
        ("y[[1, 50, 99], [7, 8, 9]] *= 1.025", None),
        ("y *= 1.003", None),
        ("y[5, 5] += 0.2", "1 of 32,768 elements"),
        ("y += 0.012 * noise.sign()", "as a whole"),
        ("y *= 1.009", "lean in one direction"),
        ("y += 0.006", "lean in one direction"),
        ("y[7] += 0.025 * noise[7].sign()", "whole row or column"),
        ("y[:, 7] += 0.025 * noise[:, 7].sign()", "whole row or column"),
    ],
)
def test_rounding_is_told_from_error_by_the_worst_the_whole_and_the_bias(change, words, seed):
    y = normal(128, 256, seed=seed)
    expected = y.bfloat16()
    exec(change, {"y": y, "noise": normal(128, 256, seed=seed + 100)})
    found = mismatch(y, expected)
    assert found is None if words is None else words in found


@pytest.mark.parametrize(("factor", "passes"), [(1.002, True), (17 / 16, False), (1.03, False)])
def test_an_fp8_output_may_be_a_step_off_but_not_mostly_in_one_direction(factor, passes):
    exact = 16 * normal(64, 64)
    assert (mismatch(exact * factor, exact.to(torch.float8_e4m3fn)) is None) == passes


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    "enlarge",
    [
        "scale[3] = 1e3",
        "scale[:, 3] = 1e3",
        "scale *= torch.logspace(0, 4, 64)[:, None]",
        "offset[torch.ones(64, 64).triu(1) > 0] = -1e9",
        "offset[:, 5:] = -1e4",
        "offset += -1e9 * torch.eye(64).roll(1, 0)",
        "offset[:, ::2] = torch.finfo(torch.bfloat16).min",
    ],
)
def test_large_values_keep_their_own_rounding_and_excuse_no_small_one(enlarge, dtype):
    scale, offset = torch.ones(64, 64), torch.zeros(64, 64)
    exec(enlarge, {"scale": scale, "offset": offset, "torch": torch})
    exact, error = normal(64, 64) * scale + offset, 2e-3 if dtype == torch.bfloat16 else 1e-5
    assert mismatch(exact + error * scale * normal(64, 64, seed=1), exact.to(dtype)) is None
    wrong = exact.clone()
    wrong[1, 1] += 200 * error
    assert mismatch(wrong, exact.to(dtype)).startswith("1 of 4,096 ")


@pytest.mark.parametrize(("error", "passes"), [(0.9e-4, True), (1.2e-4, False)])
@pytest.mark.parametrize("size", [1, 1000])
def test_an_error_in_all_of_a_large_fp32_output_is_held_to_kernelbenchs_relative_tolerance(
    size, error, passes
):
    expected = torch.full([size], 700.0)
    assert (mismatch(expected * (1 + error), expected) is None) == passes


@pytest.mark.parametrize("seed", range(3))
def test_large_rows_and_large_columns_together_keep_their_rounding(seed):
    scale = torch.ones(256, 256)
    scale[:6] *= 128
    scale[:, :4] *= 128
    exact = normal(256, 256, seed=seed) * scale
    assert mismatch(exact + 2e-3 * scale * normal(256, 256, seed=9), exact.bfloat16()) is None


def test_a_cancelled_element_where_a_large_row_and_column_cross_keeps_their_scale():
    expected = normal(256, 256)
    expected[3] *= 1e3
    expected[:, 5] *= 1e3
    expected[3, 5], expected[3, 6] = 1, 1e9
    actual = expected.clone()
    actual[3, 5] += 20
    assert mismatch(actual, expected.bfloat16()) is None


def test_rows_of_every_size_leave_the_largest_its_tolerance():
    expected = normal(64, 64) * torch.logspace(-35, 0, 64)[:, None]
    assert mismatch(expected * (1 + 1e-6), expected) is None
    assert mismatch(expected * 1.001, expected)


def test_one_huge_element_of_a_vector_excuses_no_other():
    expected = normal(100_000)
    expected[77] = 1e9
    assert mismatch(expected + 1e-5, expected) is None
    assert mismatch(expected + 1e-2, expected)


@given(st.integers(1, 500))
def test_the_size_of_a_chunk_changes_no_statistic(size):
    expected = normal(20, 24) * torch.logspace(0, 2, 20)[:, None]
    actual, tolerance = expected + 3e-5 * normal(20, 24, seed=1), tolerance_of(expected)
    whole = compare(actual, expected, tolerance)
    with mock.patch("kerneljudge_sandbox.referee.chunks.CHUNK_ELEMENTS", size):
        assert compare(actual, expected, tolerance).tolerance_used == pytest.approx(
            whole.tolerance_used, 1e-4
        )


def test_a_sum_that_cancels_by_chance_keeps_its_usual_scale():
    rule = ToleranceRule(Problem())
    scales = [rule.tolerance(0, torch.float32, rms, given=True).least_scale for rms in (10, 10, 1e-3, 50)]
    assert scales == [0, 0, 10, 0]


def test_a_declared_tolerance_grows_only_with_inputs_that_we_made_larger():
    rule = ToleranceRule(Problem(tolerance=Tolerance(rtol=0.01, atol=0.1)))
    calls = [(2, True), (16, False), (0.1, False), (4, True)]
    atols = [rule.tolerance(0, torch.float32, rms, given=given).atol for rms, given in calls]
    assert atols == pytest.approx([0.1, 0.8, 0.1, 0.1])


def test_a_declared_tolerance_holds_as_written_for_each_output_and_for_integers():
    rule = ToleranceRule(Problem(tolerance=[Tolerance(rtol=0, atol=1), None, Tolerance(rtol=0.1, atol=0)]))

    def passes(output, actual, expected):
        tolerance = rule.tolerance(output, expected.dtype, 1, given=True)
        return compare(actual, expected, tolerance).mismatch is None

    steps, ones = torch.arange(99), torch.ones(99)
    assert [passes(0, steps + off, steps) for off in (1, 2)] == [True, False]
    assert [passes(output, steps + 1, steps) for output in (1, 3)] == [False, False]
    assert passes(2, 1.09 * ones, ones)
    assert not passes(2, torch.cat([1.11 * ones[:1], ones[1:]]), ones)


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
