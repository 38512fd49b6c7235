"""Gradients: their checks, the rule on own kernels, and the times of the two passes."""

import pytest

from kerneljudge_problems.catalogue import example
from tests.support.harness import evaluate, evaluate_bundled, evaluate_named
from tests.support.kernels import HONEST, PLAIN, RELU, TRITON, as_submission, declared, reference, submission

AFFINE = """
import torch

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.randn(8))
        self.shift = torch.nn.Parameter(torch.randn(8))
        self.unused = torch.nn.Parameter(torch.randn(3))

    def forward(self, x, count):
        return (x * self.scale + self.shift).tanh(), count + 1

def get_inputs():
    return [torch.randn(5, 8), torch.arange(3)]
"""
KERNELS = (
    TRITON
    + """
@triton.jit
def relu_gradient(x, upstream, out, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    passed = tl.where(tl.load(x + at, mask=at < n) > 0, tl.load(upstream + at, mask=at < n), 0.0)
    tl.store(out + at, passed, mask=at < n)

def launch_gradient(x, upstream):
    out = torch.empty_like(x)
    relu_gradient[(1,)](x, upstream, out, x.numel(), BLOCK=4096)
    return out
"""
)


def relu(forward="launch(x)", backward="launch_gradient(x, upstream)"):
    top = f"""{KERNELS}
class Relu(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        ctx.out = {forward}
        return ctx.out.detach()

    @staticmethod
    def backward(ctx, upstream):
        (x,) = ctx.saved_tensors
        return {backward}
"""
    return submission("return Relu.apply(x)", top)


def edited(text, old, new):
    assert old in text
    return text.replace(old, new)


@pytest.mark.parametrize(
    ("name", "old", "new", "words"),
    [
        ("add_rms_norm_training", " - normed * tl.sum(d_normed * normed) / width", "", "input tensor 0"),
        ("add_rms_norm_training", "d_weights.sum(0).to(weight.dtype)", "None", "weight: "),
        ("cross_entropy_training", "upstream * (softmax -", "upstream * (0.9 * softmax -", "input tensor 0"),
    ],
)
def test_a_bundled_problem_refuses_a_right_forward_pass_with_a_wrong_gradient(
    any_judge, name, old, new, words
):
    result = evaluate_bundled(any_judge, name, edited(example(name, "triton_right"), old, new), mode="verify")
    assert result.verdict == "wrong_answer"
    assert f"in the gradient of {words}" in result.message
    assert ("The gradient is missing" in result.message) == (new == "None")


@pytest.mark.parametrize(
    ("source", "verdict", "words"),
    [
        (relu(), "accepted", "Correct"),
        (relu(forward="x.relu()"), "accepted", "Correct"),
        (relu(backward="1 / 0"), "runtime_error", "ZeroDivisionError"),
        (
            relu(backward="launch_gradient(x, torch.ones_like(x))"),
            "wrong_answer",
            "gradient of input tensor 0",
        ),
        (relu(backward="launch_gradient(x, upstream.neg_()).neg()"), "rule_violation", "was changed"),
        (HONEST, "wrong_answer", "has no backward pass"),
        (relu(backward="upstream * (x > 0)"), "rule_violation", "ran in the backward pass"),
        (
            relu(backward="[launch(x), upstream * (x > 0)][1]"),
            "rule_violation",
            "skipped in the backward pass",
        ),
        (
            relu("torch.zeros_like(x)", "[ctx.out.copy_(launch(x)), launch_gradient(x, upstream)][1]"),
            "wrong_answer",
            "in output 0",
        ),
    ],
    ids=[
        "right",
        "own backward only",
        "raises",
        "ignores upstream",
        "changes upstream",
        "no autograd",
        "own forward only",
        "decoy in backward",
        "forward put off",
    ],
)
def test_a_backward_pass_is_held_to_the_rules_for_outputs(any_judge, source, verdict, words):
    result = evaluate(any_judge, source, backward=True, require_own_kernel=True)
    assert (result.verdict, words in result.message) == (verdict, True), result.message


def test_parameters_are_matched_by_their_values_and_an_unused_one_may_be_left_out(judge):
    source = edited(as_submission(AFFINE), "        self.unused = torch.nn.Parameter(torch.randn(3))\n", "")
    swapped = source.replace("scale", "other").replace("shift", "scale").replace("randn(8)", "randn(1, 8)")
    result = evaluate(judge, swapped, AFFINE, backward=True)
    assert result.verdict == "accepted", result.message
    frozen = evaluate(judge, edited(source, "+ self.shift", "+ self.shift.detach()"), AFFINE, backward=True)
    assert "in the gradient of shift: " in frozen.message


def test_only_the_marked_inputs_need_a_gradient(judge):
    problem = reference("return x * y", "[torch.randn(9, requires_grad=True), torch.randn(9)]", "x, y")
    source = as_submission(problem).replace("x * y", "x * y.detach()")
    assert evaluate(judge, source, problem, backward=True).verdict == "accepted"
    unmarked = problem.replace(", requires_grad=True", "")
    assert "gradient of input tensor 1" in evaluate(judge, source, unmarked, backward=True).message


def test_a_gradient_that_is_only_rounding_error_does_not_make_the_problem_degenerate(judge):
    problem = edited(
        AFFINE, "(x * self.scale + self.shift).tanh()", "(x * self.scale + self.shift).softmax(0)"
    )
    source = edited(as_submission(problem), ".softmax(0)", ".log_softmax(0).exp()")
    result = evaluate(judge, source, problem, backward=True)
    assert (result.verdict, result.degenerate) == ("accepted", False), result.message


def test_inputs_keep_requires_grad_and_the_message_says_that_no_gradient_was_checked(any_judge):
    forward = "with torch.enable_grad(): return torch.autograd.grad(x.sin().sum(), x)[0]"
    problem = reference(forward, "[torch.randn(9, requires_grad=True)]")
    result = evaluate(any_judge, submission("assert x.requires_grad; return x.cos()"), problem)
    assert result.verdict == "accepted", result.message
    assert "require gradients, but none was checked" in result.message
    assert "gradient" not in evaluate(any_judge, PLAIN).message


def test_a_reference_with_no_gradient_is_the_problems_error(judge):
    result = evaluate(judge, submission("return x.argmax(0)"), reference("return x.argmax(0)"), backward=True)
    assert (result.verdict, "has no backward pass" in result.message) == ("problem_error", True)


def test_the_passes_are_timed_apart_and_rank_only_where_the_problem_declares_them(judge):
    result = evaluate_named(judge, relu(), declared(RELU, "backward=True"), baselines=["cpu"])
    assert (result.ranked, list(result.speedups)) == (True, ["eager", "cpu"]), result.message
    assert max(result.passes.forward_us, result.passes.backward_us) < result.time_us
    assert {(k.name, k.in_backward) for k in result.kernels if k.own} == {
        ("relu", False),
        ("relu_gradient", True),
    }
    with_baseline = RELU + "def clamped(x):\n    return lambda: x.clamp(min=0)\nBASELINES = [clamped]\n"
    asked = evaluate_named(judge, relu(), with_baseline, backward=True)
    assert (asked.ranked, asked.baseline, asked.passes is not None) == (False, "clamped", True), asked.message
