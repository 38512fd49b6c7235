"""Destination passing: the submission gets tensors to write its outputs to."""

import pytest

from tests.support.harness import evaluate
from tests.support.kernels import PLAIN, TRITON, declared

PROBLEM = """
import torch

def run(x):
    return x.relu(), x.sum(0)

def get_inputs():
    return [torch.randn(33, 65)]
"""
RELU = "relu[(1,)](x, out, x.numel(), {offset}, BLOCK=4096)"


def judged(judge, body, offset=0, declaration=""):
    source = f"import torch\n{TRITON}\ndef run(x, out, sums):\n    {RELU.format(offset=offset)}\n    {body}\n"
    problem = declared(PROBLEM, f"entry='run', {declaration}")
    return evaluate(judge, source, problem, destination_passing=True, require_own_kernel=True)


def test_the_outputs_are_what_is_written_and_not_what_is_returned(any_judge):
    assert judged(any_judge, "torch.sum(x, 0, out=sums); return 'anything'").verdict == "accepted"
    returned = judged(any_judge, "return out, x.sum(0)")
    assert (returned.verdict, "in output 1" in returned.message) == ("wrong_answer", True)


@pytest.mark.parametrize(
    ("declaration", "verdict"), [("", "wrong_answer"), ("zeroed_destinations=True", "accepted")]
)
def test_adding_to_a_destination_is_right_only_where_the_problem_zeroes_it(any_judge, declaration, verdict):
    assert judged(any_judge, "sums += x.sum(0)", declaration=declaration).verdict == verdict


def test_a_write_past_a_destination_is_refused(any_judge):
    assert judged(any_judge, "pass", offset=1).message.startswith("A kernel wrote outside output 0.")


def test_a_module_cannot_be_called_like_that(judge):
    result = evaluate(judge, PLAIN, destination_passing=True)
    assert (result.verdict, "only for a problem whose entry is a function" in result.message) == (
        "invalid_submission",
        True,
    )
