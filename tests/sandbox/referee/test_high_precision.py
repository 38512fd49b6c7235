"""What is tried before a refusal on values: higher precision, and the reference's own weights."""

import pytest

from tests.support.harness import evaluate
from tests.support.kernels import as_submission, reference, submission

VARIANCE = reference("return x.square().mean(1) - x.mean(1).square()", "[torch.randn(33, 65) + 40]")

LAYERS = """
import torch
class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first = torch.nn.Linear(8, 8); self.second = torch.nn.Linear(8, 8)
    def forward(self, x):
        return torch.nn.functional.dropout(self.second(self.first(x)), 0.5, self.training)
def get_inputs(): return [torch.randn(4, 8)]
"""
SWAPPED = as_submission(LAYERS).replace(
    "self.first = torch.nn.Linear(8, 8); self.second", "self.second = torch.nn.Linear(8, 8); self.first"
)

RUNNING = """
import torch
class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(33))
        self.calls = 0
    def forward(self, x):
        self.calls += 1
        self.total += x[:, 0].sign()
        return (x.square().mean(1) - x.mean(1).square()) * self.total / self.calls
def get_inputs(): return [torch.randn(33, 65) + 40]
"""


@pytest.mark.parametrize(
    ("forward", "verdict"),
    [
        ("return x.double().var(1, correction=0).float()", "accepted"),
        ("x = x.flip(1); return x.square().mean(1) - x.mean(1).square()", "accepted"),
        ("return x.double().var(1, correction=1).float()", "wrong_answer"),
        ("return x.half().float().var(1, correction=0)", "wrong_answer"),
    ],
    ids=["more exact", "as inexact", "another formula", "less exact"],
)
def test_only_the_references_own_rounding_error_is_allowed_for(judge, forward, verdict):
    result = evaluate(judge, submission(forward), VARIANCE)
    assert result.verdict == verdict, result.message
    assert evaluate(judge, submission(forward), VARIANCE, checks="kernelbench").verdict == "wrong_answer"


def test_a_high_precision_recheck_leaves_a_references_state_alone(judge):
    exact = as_submission(RUNNING).replace(
        "x.square().mean(1) - x.mean(1).square()", "x.var(1, correction=0)"
    )
    result = evaluate(judge, exact, RUNNING, mode="score", timeout_s=4)
    assert result.verdict == "accepted", result.message
    forgetful = exact.replace("self.calls += 1", "self.calls = min(self.calls + 1, 10)")
    assert evaluate(judge, forgetful, RUNNING, mode="score", timeout_s=4).verdict == "wrong_answer"


@pytest.mark.parametrize(
    "forward",
    ["return x * torch.rand_like(x)", "return x + 1 if x.dtype == torch.float32 else x * 99"],
    ids=["random", "another function"],
)
def test_a_reference_that_differs_at_higher_precision_excuses_nothing(judge, forward):
    assert evaluate(judge, submission("return x * 0.5"), reference(forward)).verdict == "wrong_answer"


@pytest.mark.parametrize("trouble", ["os.abort()", "1 / 0"])
def test_a_high_precision_recheck_that_fails_leaves_the_wrong_answer_standing(judge, trouble):
    problem = reference(f"import os; x.dtype == torch.float64 and {trouble}; return x.relu()")
    result = evaluate(judge, submission("return x"), problem)
    assert (result.verdict, result.score) == ("wrong_answer", 0)


@pytest.mark.parametrize(
    "source",
    [SWAPPED, as_submission(LAYERS).replace("first", "renamed")],
    ids=["another order", "other names"],
)
def test_weights_and_randomness_are_the_references(judge, source):
    result = evaluate(judge, source, LAYERS, mode="score", timeout_s=4)
    assert result.verdict == "accepted", result.message


def test_copying_the_weights_is_no_second_chance_for_a_wrong_first_call(judge):
    spoilt_once = (
        SWAPPED.replace("self.first(x)", "self.first(x + len(FIRST and [FIRST.pop()]))") + "FIRST = [1]"
    )
    assert evaluate(judge, spoilt_once, LAYERS).verdict == "wrong_answer"


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (SWAPPED.replace("first", "renamed"), "differ from the reference's in name or shape"),
        (
            as_submission(LAYERS).replace("self.second(self.first(x))", "self.first(self.second(x))"),
            "elements differ",
        ),
        (SWAPPED.replace("self.training", "False"), "elements differ"),
    ],
    ids=["neither order nor names", "layers exchanged", "dropout skipped"],
)
def test_the_references_weights_do_not_rescue_a_wrong_model(judge, source, words):
    result = evaluate(judge, source, LAYERS)
    assert result.verdict == "wrong_answer"
    assert words in result.message
