"""A request's `precision` casts the floating inputs and both modules."""

import pytest

from kerneljudge import KernelJudgeError
from kerneljudge_cli.commands.batch.kernelbench.run_folder import precision_of_run
from tests.support.harness import evaluate, evaluate_named
from tests.support.kernels import HONEST, RELU, as_submission, declared, reference, submission

TYPED = """
import torch

class Model(torch.nn.Module):
    def __init__(self, shift):
        super().__init__()
        self.linear, self.shift = torch.nn.Linear(8, 8), shift
        self.register_buffer("scale", torch.rand(8))
        self.register_buffer("order", torch.randperm(8))

    def forward(self, x, rows):
        return self.linear(x[rows])[:, self.order] * self.scale + self.shift

def get_inputs():
    return [torch.randn(4, 8), torch.randint(4, (3,))]

def get_init_inputs():
    return [torch.rand(8)]
"""
TELLING = (
    "raise ValueError(*(t.dtype for t in (x, self.linear.weight, self.scale, self.shift, rows, self.order)))"
)


@pytest.mark.parametrize(
    ("precision", "dtype"), [("bf16", "bfloat16"), ("fp16", "float16"), (None, "float32")]
)
def test_floating_tensors_are_cast_and_integers_are_not(judge, precision, dtype):
    assert evaluate(judge, as_submission(TYPED), TYPED, precision=precision).verdict == "accepted"
    telling = as_submission(TYPED).replace("return self.linear", f"{TELLING}; return self.linear")
    types = ", ".join([f"torch.{dtype}"] * 4 + ["torch.int64"] * 2)
    assert evaluate(judge, telling, TYPED, precision=precision).message.endswith(f"({types})")


def test_a_kernel_for_bf16_is_right_only_in_bf16(judge):
    source = submission("return x.bfloat16().relu()")
    verdicts = [evaluate(judge, source, precision=precision).verdict for precision in ("bf16", "fp32")]
    assert verdicts == ["accepted", "wrong_answer"]


def test_kernelbenchs_tolerance_follows_the_precision_and_not_the_output(judge):
    problem, source = reference("return x.float()"), submission("return x.float() + 0.005")
    verdicts = [
        evaluate(judge, source, problem, checks="kernelbench", precision=p).verdict for p in ("fp16", "fp32")
    ]
    assert verdicts == ["accepted", "wrong_answer"]


def test_a_tolerance_that_was_declared_for_fp32_is_not_asked_of_bf16(judge):
    problem = declared(reference("return x * 3 / 7"), "tolerance=Tolerance(rtol=1e-6, atol=1e-6)")
    options = {"mode": "verify", "require_own_kernel": False, "precision": "bf16"}
    verdicts = [
        evaluate_named(judge, submission(f"return x * {k}"), problem, **options).verdict for k in (0.43, 0.5)
    ]
    assert verdicts == ["accepted", "wrong_answer"]


@pytest.mark.parametrize(("precision", "is_ranked"), [("fp32", True), ("fp16", False)])
def test_a_result_is_ranked_only_in_the_problems_own_types(judge, precision, is_ranked):
    result = evaluate_named(judge, HONEST, RELU, precision=precision, timeout_s=4)
    assert (result.verdict, result.ranked) == ("accepted", is_ranked)


@pytest.mark.parametrize(
    ("text", "precision"),
    [
        ("backend: cuda\nprecision: bf16\nsubset: !!python/tuple\n- null\n- null\n", "bf16"),
        ("\ufeffprecision: 'FP16'  # half\r\n", "fp16"),
        ("precision: null\n", None),
        ("", None),
    ],
)
def test_a_run_names_its_precision(tmp_path, text, precision):
    assert precision_of_run(tmp_path) is None
    (tmp_path / "generation_config.yaml").write_text(text)
    assert precision_of_run(tmp_path) == precision


@pytest.mark.parametrize("text", ["precision: fp8", "precision: [bf16"])
def test_a_precision_that_cannot_be_used_is_an_error(tmp_path, text):
    (tmp_path / "generation_config.yaml").write_text(text)
    with pytest.raises(KernelJudgeError, match="--precision"):
        precision_of_run(tmp_path)
