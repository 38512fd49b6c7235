"""Input variants stay within what a problem's inputs can mean."""

import pytest

from tests.support.harness import evaluate, evaluate_named
from tests.support.kernels import PLAIN, declared, reference, submission

POSITIVE = reference(inputs="[torch.rand(33, 65)]")


@pytest.mark.parametrize(
    ("problem", "assuming"),
    [
        (reference("return x.log()", "[torch.rand(99) + 1]"), "assert x.min() > 0; return x.log()"),
        (reference("assert x.min() >= 0; return x + 1", "[torch.rand(99)]"), "return x.abs() + 1"),
        (reference("return x.square()", "[torch.randn(99).sign()]"), "return torch.ones_like(x)"),
        (reference("return x.sum(1)", "[torch.rand(9, 9).softmax(1)]"), "return torch.ones(9)"),
        (reference("return x @ x", "[(a := torch.rand(9, 9)) + a.t()]"), "return x @ x.t()"),
        (reference("return x @ x", "[torch.rand(9, 9).triu()]"), "return (x @ x).triu()"),
        (reference("return x.amax()", "[torch.rand(99).sort().values]"), "return x[-1]"),
    ],
    ids=["positive", "asserted", "labels", "probabilities", "symmetric", "triangular", "sorted"],
)
def test_inputs_are_not_varied_out_of_their_domain(judge, problem, assuming):
    result = evaluate(judge, submission(assuming), problem)
    assert result.verdict == "accepted", result.message


def test_a_problem_can_keep_an_argument_as_it_is_drawn(judge):
    options = {"mode": "verify", "require_own_kernel": False}
    identity, problem = submission("return x.clone()"), declared(POSITIVE, "unvaried_arguments=[0]")
    assert evaluate_named(judge, identity, problem, **options).verdict == "accepted"


def test_a_reference_that_dies_of_other_inputs_is_judged_on_its_own(judge):
    dying = reference("import os; x.min() < 0 and os.abort(); return x.relu()", "[torch.rand(99)]")
    assert evaluate(judge, PLAIN, dying).verdict == "accepted"
    assert evaluate(judge, submission("return -x"), dying).verdict == "wrong_answer"
