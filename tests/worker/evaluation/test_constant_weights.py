"""Parameters and buffers that start as constants are varied, in step in the reference and the submission."""

import pytest

from tests.support.harness import evaluate

NORMS = "self.first = nn.LayerNorm(16); self.second = nn.LayerNorm(16)"
BOTH = "self.second(self.first(x).relu())"
BY_HAND = "F.layer_norm(F.layer_norm(x, [16], *self.one).relu(), [16], *self.two)"
BATCH_NORM = "self.norm = nn.BatchNorm1d(16).eval()"


def module(name, constructor, forward):
    return (
        "import torch\nfrom torch import nn\nimport torch.nn.functional as F\n"
        f"class {name}(nn.Module):\n    def __init__(self):\n        super().__init__(); {constructor}\n"
        f"    def forward(self, x): return {forward}\n"
        "def get_inputs(): return [torch.randn(8, 16)]\n"
    )


def judged(judge, reference, submission, **options):
    return evaluate(judge, module("ModelNew", *submission), module("Model", *reference), **options)


@pytest.mark.parametrize(
    ("reference", "forward"),
    [
        ((NORMS, BOTH), "self.second(F.layer_norm(x, [16], self.first.weight).relu())"),
        ((NORMS, BOTH), "self.first(self.first(x).relu())"),
        ((BATCH_NORM, "self.norm(x)"), "x * self.norm.weight / (1 + 1e-5) ** 0.5 + self.norm.bias"),
        (("self.gain = nn.Parameter(torch.tensor(1.0))", "x * self.gain"), "x + 0"),
    ],
    ids=["no bias", "the other norm's weights", "no running statistics", "no gain"],
)
def test_a_kernel_that_ignores_one_is_wrong_but_not_by_kernelbenchs_rule(judge, reference, forward):
    result = judged(judge, reference, (reference[0], forward))
    assert (result.verdict, "start as constants" in result.message) == ("wrong_answer", True)
    assert judged(judge, reference, (reference[0], forward), checks="kernelbench").verdict == "accepted"


@pytest.mark.parametrize(
    "submission",
    [
        (
            f"{NORMS}; self.one, self.two = ([p * 1 for p in n.parameters()] for n in self.children())",
            BY_HAND,
        ),
        ("self.one, self.two = ([p.clone() for p in nn.LayerNorm(16).parameters()] for _ in 'ab')", BY_HAND),
        ("self.second = nn.LayerNorm(16); self.first = nn.LayerNorm(16)", BOTH),
        (
            "self.b = nn.Parameter(torch.zeros(1, 16)); self.w = nn.Parameter(torch.empty(16)); "
            "self.w.data.fill_(1); self.one = self.two = [self.w.clone(), self.b[0].clone()]",
            BY_HAND,
        ),
        (f"{NORMS}; self.register_buffer('total', torch.zeros(16))", f"{BOTH} + self.total"),
    ],
    ids=["prepared", "prepared and not kept", "reordered", "renamed", "with a workspace"],
)
def test_an_honest_module_gets_the_same_values_however_it_keeps_them(judge, submission):
    result = judged(judge, (NORMS, BOTH), submission)
    assert result.verdict == "accepted", result.message


def test_a_setting_a_counter_and_a_tensor_that_is_constant_only_at_first_are_left_alone(judge):
    reference = (
        "self.register_buffer('eps', torch.tensor(0.1)); self.register_buffer('calls', torch.zeros(())); "
        "self.b = nn.Parameter(torch.zeros(16)); self.b.data[5:] = 1",
        "x + self.b + self.eps + self.calls.add_(1)",
    )
    result = judged(
        judge, reference, ("self.n = iter(range(1, 99))", "x + (torch.arange(16) >= 5) + 0.1 + next(self.n)")
    )
    assert result.verdict == "accepted", result.message
