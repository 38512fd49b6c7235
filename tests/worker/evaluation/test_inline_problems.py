"""A whole problem in a request's `reference`, and constructors that take configuration objects."""

import pytest
import torch

from kerneljudge_problems import Problem
from tests.support.harness import evaluate
from tests.support.kernels import PLAIN, RELU, as_submission, declared, fenced
from tests.support.rechecking import begin_case

pytestmark = pytest.mark.slow

SORTING = """\
import torch
from kerneljudge_problems import HiddenCase, Problem

PROBLEM = Problem(
    entry="order",
    cases=[{"n": 40}, {"n": 64}],
    hidden_cases=[HiddenCase(label="an odd size", parameters={"n": 777})],
)

def order(x):
    return x.argsort()

def get_inputs(n):
    return [torch.randn(n).round()]

def check_outputs(inputs, outputs):
    return None if torch.equal(inputs[0][outputs[0]], inputs[0].sort().values) else "it is not in order"
"""
ORDER = "def order(x):\n    return {}\n"


def test_its_entry_its_cases_and_its_checker_apply(judge):
    ties_reversed = evaluate(judge, ORDER.format("x.argsort(descending=True, stable=True).flip(0)"), SORTING)
    assert (ties_reversed.verdict, ties_reversed.ranked) == ("accepted", False), ties_reversed.message
    assert [case.parameters for case in ties_reversed.cases] == [{"n": 40}, {"n": 64}]
    saved = "\ufeff" + fenced(SORTING).replace("\n", "\r\n")
    even_only = evaluate(judge, ORDER.format("x.argsort(descending=len(x) % 2 == 1)"), saved)
    assert even_only.message == "In a hidden case (an odd size), the output is wrong."


@pytest.mark.parametrize(
    ("reference", "options", "words"),
    [
        (declared(RELU, "tolerence=1"), {}, "tolerence"),
        (declared(RELU, "cases=[open('x')]"), {}, "line 2: PROBLEM takes only literals"),
        (declared(RELU, f"cases={[{}] * 257}"), {}, "at most 256 cases"),
        (declared(RELU, f"cases={'[' * 5000}"), {}, "line 2"),
        (SORTING, {"entry": "Net"}, "entry is Net, but that of PROBLEM is order"),
    ],
    ids=["a typo", "a call", "too many cases", "too deep", "another entry"],
)
def test_a_bad_declaration_is_the_problems_error(judge, reference, options, words):
    result = evaluate(judge, PLAIN, reference, **options)
    assert (result.verdict, result.score) == ("problem_error", None)
    assert words in result.message


def test_a_variable_that_is_only_named_problem_declares_nothing(judge):
    assert evaluate(judge, PLAIN, f"PROBLEM = 'relu'\n{RELU}").verdict == "accepted"


CONFIGURED = """\
import argparse, collections, dataclasses, enum, types, torch

class Kind(enum.Enum):
    PLAIN, GATED = 1, 2

@dataclasses.dataclass(frozen=True, slots=True)
class Sizes:
    width: int
    heads: int = 5

    @property
    def head_width(self):
        return self.width // self.heads

class Options(dict):
    __getattr__ = dict.__getitem__

class Config:
    def __init__(self):
        self.sizes, self.kind, self.activation = Sizes(65), Kind.GATED, torch.nn.functional.silu
        self.layer, self.shift = torch.nn.Linear, torch.randn(13)

def get_init_inputs():
    class Local:
        scale = 2.0

    class LocalOptions(dict):
        __getattr__ = dict.__getitem__

    pair = collections.namedtuple("Pair", "low high")(-1, 9)
    namespace = argparse.Namespace(inner=types.SimpleNamespace(power=3))
    return [Config(), Options(bias=False), LocalOptions(add=4), Local(), pair, namespace]

def get_inputs():
    return [torch.randn(33, 65)]
"""
MODEL = """
import torch

class Model(torch.nn.Module):
    def __init__(self, config, options, local_options, local, pair, namespace):
        super().__init__()
        assert config.kind.name == "GATED" and pair == (-1, 9) and local_options["add"] == 4
        self.linear = config.layer(config.sizes.width, config.sizes.head_width, bias=options.bias)
        self.register_buffer("shift", config.shift * local.scale + local_options.add + namespace.inner.power)
        self.activation, self.high = config.activation, pair.high

    def forward(self, x):
        return self.activation(self.linear(x) + self.shift).clamp(max=self.high)
"""


def test_a_constructor_gets_copies_of_dataclasses_and_configuration_objects(judge):
    result = evaluate(judge, as_submission(MODEL), CONFIGURED + MODEL)
    assert result.verdict == "accepted", result.message


def test_an_argument_that_is_more_than_data_is_the_problems_error(judge):
    result = evaluate(
        judge, as_submission(MODEL), CONFIGURED.replace("torch.nn.Linear,", "torch.nn.ReLU(),") + MODEL
    )
    assert result.verdict == "problem_error"
    assert "an argument of type ReLU cannot be passed" in result.message


def test_inputs_that_do_not_fit_the_device_are_not_drawn_again_on_the_host(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    problem = RELU.replace("def get_inputs():", "draws = []\ndef get_inputs():\n    draws.append(1)")
    problem = problem.replace("return [torch.randn(33, 65)]", "raise torch.OutOfMemoryError(len(draws))")
    with pytest.raises(torch.OutOfMemoryError, match="1"):
        begin_case(problem, Problem(), "seed").draw_inputs()
