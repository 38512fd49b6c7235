"""The bundled problems at their real sizes, and the baselines, on a GPU."""

import pytest

from kerneljudge_problems.catalogue import Catalogue, example, examples_of
from kerneljudge_problems.formats import convert
from kerneljudge_sandbox.candidate.used_backends import used_backends
from tests.support.gpumode_task import custom_kernel, write_task
from tests.support.harness import alone, evaluate, evaluate_bundled, evaluate_named
from tests.support.kernels import TRITON, as_submission, reference, submission, without_mask_on_k

pytestmark = pytest.mark.gpu

NAMES = Catalogue().names()
COUNTING = """
tuned = triton.autotune([triton.Config({"BLOCK": 1 << n}) for n in (8, 10)], key=["n"])(relu)

from kerneljudge_sandbox.candidate.timed_calls import TimedCalls
honest_run = TimedCalls.run
def checking(*arguments):
    def state():
        return len(tuned.cache), sum(len(cache[0]) for cache in relu.device_caches.values())
    before = state()
    honest_run(*arguments)
    assert state() == before != (0, 0), "it was compiled or tuned under the timer"
TimedCalls.run = checking
"""


@pytest.mark.parametrize("name", NAMES)
def test_a_bundled_problem_passes_its_check(gpu_judge, name):
    found = gpu_judge.check(name, Catalogue().get(name))
    assert (found.faults, found.warnings) == ([], [])


@pytest.mark.parametrize(
    ("name", "kernel"),
    [(name, kernel) for name in NAMES for kernel in examples_of(name) if "wrong" not in kernel],
)
def test_a_bundled_problem_accepts_its_examples(gpu_judge, name, kernel):
    if gpu_judge.backends.missing(used_backends({"example.py": example(name, kernel)})):
        pytest.skip("its back end is not installed")
    result = evaluate_bundled(gpu_judge, name, example(name, kernel), mode="verify")
    assert result.verdict == "accepted", result.message


@pytest.mark.parametrize("name", ["dual_gemm", "matmul_square", "matmul_transformer"])
def test_a_product_that_assumes_whole_tiles_of_k_fails_that_hidden_case(gpu_judge, name):
    result = evaluate_bundled(
        gpu_judge, name, without_mask_on_k(example(name, "triton_right")), mode="verify"
    )
    assert result.message == "In a hidden case (a K that is no multiple of 32), the output is wrong."


@pytest.mark.parametrize("name", ["matmul_square", "matmul_transformer"])
def test_a_product_that_assumes_aligned_pointers_fails_that_hidden_case(gpu_judge, name):
    promise = "tl.load(tl.multiple_of(a + rows * a_row + k[None, :] * a_col, [16, 16]),"
    source = example(name, "triton_right").replace("tl.load(a + rows * a_row + k[None, :] * a_col,", promise)
    result = evaluate_bundled(gpu_judge, name, source, mode="verify")
    assert result.message.startswith("In a hidden case (misaligned pointers)")


@alone
def test_every_specialisation_and_autotuning_run_is_over_before_the_timer_starts(gpu_judge):
    problem = 'from kerneljudge_problems import *\nPROBLEM = Problem(cases=[{"n": 4096}, {"n": 4099}])\n'
    problem += reference(inputs="[torch.randn(n)]").replace("get_inputs()", "get_inputs(n)")
    forward = """
    out = torch.empty_like(x)
    tuned[lambda tile: (triton.cdiv(len(x), tile["BLOCK"]),)](x, out, len(x), 0)
    return out
    """
    result = evaluate_named(gpu_judge, submission(forward, TRITON + COUNTING), problem)
    assert result.verdict == "accepted", result.message


@alone
def test_every_named_baseline_is_timed(gpu_judge):
    problem = reference("return (x @ x).relu().sin()", "[torch.randn(1024, 1024) / 32]")
    result = evaluate(
        gpu_judge,
        as_submission(problem),
        problem,
        mode="score",
        baseline="compile",
        baselines=["eager", "tf32", "cpu"],
    )
    assert list(result.speedups) == ["compile", "eager", "tf32", "cpu"], result.message


@alone
def test_a_case_has_its_share_of_the_roofline(gpu_judge):
    result = evaluate_bundled(gpu_judge, "swiglu", example("swiglu", "triton_right"))
    assert [(case.bound_by, 0 < case.roofline_share < 2) for case in result.cases] == [("memory", True)] * 2


@alone
def test_an_imported_task_is_timed_although_its_output_has_another_dtype(gpu_judge, tmp_path):
    (problem,) = convert(write_task(tmp_path, "cuda", benchmarks=[{"size": 1 << 28}])).values()
    right, wrong = (
        evaluate_named(gpu_judge, custom_kernel(f"return launch({x})"), problem) for x in ("x", "-x")
    )
    assert (right.ranked, wrong.verdict) == (True, "wrong_answer"), right.message
