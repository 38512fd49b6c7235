"""Running out of memory scores 0 only if the problem leaves enough for its own reference."""

import pytest

from kerneljudge_worker.device.nvml import find_gpus, memory_of
from tests.support.harness import alone, evaluate
from tests.support.kernels import as_submission, reference, submission

HOARDING = "bytearray(1 << 50)"
FUNCTION = """
from kerneljudge_problems import Problem
import torch
PROBLEM = Problem(entry="run")

def run(x):
    {}

def get_inputs():
    return [torch.randn(33, 65)]
"""


@pytest.mark.parametrize("is_module", [True, False], ids=["module", "destination passing"])
def test_running_out_of_memory_has_no_score_only_if_the_reference_does_as_a_submission(judge, is_module):
    def judged(body):
        if is_module:
            return evaluate(judge, submission(HOARDING), reference(body))
        return evaluate(
            judge, f"def run(x, out): {HOARDING}", FUNCTION.format(body), destination_passing=True
        )

    fitting = judged("return x.relu()")
    assert (fitting.verdict, fitting.score) == ("resource_limit", 0)
    too_large = judged(f"return x.relu() if __name__ == 'problem_reference' else {HOARDING}")
    assert (too_large.verdict, too_large.score) == ("problem_error", None), too_large.message
    assert "its reference runs out as a submission" in too_large.message


@pytest.mark.gpu
@alone
def test_a_problem_that_fits_on_the_gpu_only_once_gives_its_reference_no_0(gpu_judge):
    size = int(0.6 * memory_of(find_gpus()[0]).total_bytes)
    problem = reference(f"return x + x.new_zeros({size // 4})[0]")
    result = evaluate(gpu_judge, as_submission(problem), problem)
    assert (result.verdict, result.score) == ("problem_error", None), result.message
