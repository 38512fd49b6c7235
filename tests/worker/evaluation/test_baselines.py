"""Named baselines, and the rates that a case reports."""

import pytest

from kerneljudge_sandbox.ipc.probe_messages import PeakRates
from kerneljudge_worker.evaluation.roofline import Roofline
from tests.support.harness import evaluate, evaluate_named
from tests.support.kernels import HONEST, PLAIN, RELU, as_submission, declared, reference, submission

OWN = RELU + "def doubled(x): return lambda: x.relu().relu()\nBASELINES = [doubled]\n"
H100 = PeakRates(bytes_per_us=3.35e6, cycles_per_us=132 * 1830)


def timed(judge, problem, **options):
    result = evaluate_named(judge, HONEST, problem, timeout_s=4, **options)
    assert result.verdict == "accepted", result.message
    return result


@pytest.mark.parametrize(
    ("problem", "options", "names", "ranked"),
    [
        (RELU, {"baseline": "eager", "baselines": ["cpu", "tf32"]}, ["eager", "tf32", "cpu"], True),
        (OWN, {"baselines": ["eager"]}, ["doubled", "eager"], True),
        (OWN, {"baseline": "tf32"}, ["tf32", "doubled"], False),
        (declared(RELU, 'baseline="tf32"'), {}, ["tf32"], True),
    ],
)
def test_a_result_names_its_baseline_and_reports_the_others(judge, problem, options, names, ranked):
    result = timed(judge, problem, **options)
    assert (result.baseline, list(result.speedups), result.ranked) == (names[0], names, ranked)
    assert result.speedup == pytest.approx(result.speedups[names[0]])
    assert f"for {names[0]}" in result.message


def test_a_baseline_that_cannot_run_is_left_out_unless_it_is_scored_against(judge):
    problem = reference("assert torch.backends.cuda.matmul.fp32_precision != 'tf32'; return x.relu()")
    result = timed(judge, problem, baselines=["tf32"])
    assert (list(result.speedups), "The baseline tf32 could not run." in result.message) == (["eager"], True)
    scored = evaluate_named(judge, HONEST, problem, baseline="tf32")
    assert (scored.verdict, "its baseline tf32" in scored.message) == ("problem_error", True)


def test_a_reference_that_fails_only_as_the_baseline_is_the_problems_fault(judge):
    """Only the baseline's inputs are in the arena, whose tensors cannot be resized."""
    problem = reference("assert x.untyped_storage().resizable(); return x.relu()")
    result = evaluate(judge, PLAIN, problem, mode="score", timeout_s=4)
    assert (result.verdict, "its baseline eager" in result.message) == ("problem_error", True)


def test_each_call_of_a_baseline_has_new_values_at_the_same_address(judge):
    own = """
seen = []
def watching(x):
    seen.append((x.data_ptr(), float(x.sum())))
    addresses, sums = map(set, zip(*seen[1:] or seen))
    assert (len(addresses), len(sums)) == (1, len(seen[1:] or seen))
    return x.relu
BASELINES = [watching]
"""
    assert timed(judge, RELU + own).baseline == "watching"


def test_other_baselines_leave_the_references_state_alone(judge):
    problem = reference("self.calls = getattr(self, 'calls', 0) + 1; return x * self.calls")
    result = evaluate(
        judge, as_submission(problem), problem, mode="score", baselines=["tf32", "cpu"], timeout_s=4
    )
    assert list(result.speedups) == ["eager", "tf32", "cpu"], result.message


@pytest.mark.slow
def test_the_compile_baseline_is_compiled(judge):
    problem = reference("return x.relu() if not torch.compiler.is_compiling() else x @ x")
    result = evaluate(judge, PLAIN, problem, mode="score", baselines=["compile"], timeout_s=4)
    assert "The baseline compile could not run." in result.message


def test_a_request_may_allow_errors_of_tf32s_size_but_is_then_not_ranked(judge):
    rough = submission("return x.relu() * 1.001")
    assert [evaluate(judge, rough, allow_tf32=on).verdict for on in (False, True)] == [
        "wrong_answer",
        "accepted",
    ]
    assert not timed(judge, RELU, allow_tf32=True).ranked


@pytest.mark.parametrize(
    ("dtype", "allow_tf32", "tflops"),
    [("float16", False, 989), ("int8", False, 1979), ("float32", True, 495), ("float32", False, 62)],
)
def test_the_roofline_has_the_data_sheets_rates(dtype, allow_tf32, tflops):
    least_us, bound = Roofline(H100, (9, 0), allow_tf32).least_us(1e12, 1e6, dtype)
    assert (round(1e6 / least_us), bound) == (tflops, "compute")


def test_the_roofline_takes_the_slower_side_and_guesses_nothing():
    assert Roofline(H100, (9, 0), False).least_us(1e9, 3.35e9, "bfloat16") == (1000, "memory")
    assert Roofline(H100, (9, 0), False).least_us(None, 1e9, "bfloat16") is None
    assert Roofline(H100, (99, 0), False).least_us(1e9, 1e9, "bfloat16") is None
