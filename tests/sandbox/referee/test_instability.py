"""Where the reference is unstable, any of its answers will do, and a wrong one still will not."""

import pytest
import torch

from kerneljudge_problems import Problem, Tolerance
from tests.support.rechecking import begin_case, passes_next_call

SEEDS = range(4)
IN_ORDER = "x.sort(dim=1, descending=True, stable=True).indices[:, :8]"
SCALE = "(x.float().abs().amax(1, True) / 127)"
ROUTER = "[torch.randn(shape).bfloat16() for shape in [(256, 64), (64, 32), (32, 48)]]"

# The inputs, the reference, honest answers, and wrong ones.
PROBLEMS = {
    "top-k": (
        "[torch.randn(32, 2048).bfloat16()]",
        "x.topk(8).indices",
        [IN_ORDER, f"2047 - {IN_ORDER.replace('x.', 'x.flip(1).')}"],
        [
            "x[:, :-256].topk(8).indices",
            "(x[:, None, :] == x.topk(8).values[..., None]).byte().argmax(2)",  # A tie gives one index twice.
        ],
    ),
    "a tie among many": (
        "[torch.randint(0, 9, (32, 512)).float()]",
        "x.argmax(1) + 1",
        ["512 - x.flip(1).argmax(1)"],
        ["x.argmin(1) + 1", "x.argmax(1).where(torch.arange(32) > 0, x.argmin(1)) + 1"],
    ),
    "a large integer, whose range the runs cannot fill": (
        "[torch.rand(64, 64) + 1]",
        "(x * 4e8).int()",
        ["(x * 4e8).int() + 50 * (torch.arange(64) < 8).int()"],
        ["(x * 4e8).int() + 50_000 * (torch.arange(64) < 8).int()"],
    ),
    "a quantiser": (
        "[torch.randn(64, 128).bfloat16()]",
        f"(x / {SCALE}).round().char()",
        [
            f"(x * (1 / {SCALE})).round().char()",
            f"(x.half() * (1 / {SCALE}).half()).round().char()",
        ],
        [f"(x / {SCALE}).char()", f"(x / {SCALE} * 128 / 127).round().clamp(max=127).char()"],
    ),
    "a router": (
        ROUTER,
        "y[1][(x @ y[0]).argmax(1)]",
        [
            "y[1][(x.float() @ y[0].float()).argmax(1)]",
            "y[1][(x[:, :32] @ y[0][:32] + x[:, 32:] @ y[0][32:]).argmax(1)]",
        ],
        ["y[1][(x[:, 1:] @ y[0][1:]).argmax(1)]", "y[1][(x.float() @ y[0].float()).argmax(1)] * 1.02"],
    ),
    "a product with heavy tails in its rounding errors": (
        "[torch.randn(256, 64).bfloat16(), torch.randn(64, 256).bfloat16()]",
        "(x.float() @ y[0].float()).bfloat16()",
        ["(x @ y[0] + 0.04 * torch.randn(256, 256) + 0.36 * (torch.rand(256, 256) < 1e-3)).bfloat16()"],
        ["(x.float() @ y[0].float() * (1 + 0.05 * (torch.arange(256) == 7))).bfloat16()"],
    ),
    "a sum in fp32 of bf16": (
        "[torch.randn(8, 512).bfloat16()]",
        "x.float().sum(1)",
        ["x.float().flip(1).cumsum(1)[:, -1]"],
        ["x.sum(1).float()"],
    ),
    "a badly conditioned variance": (
        "[torch.randn(64, 256) + 1000]",
        "x.var(1, correction=0)",
        ["(x - x.mean(1, True)).square().mean(1)"],
        ["x.square().mean(1) - x.mean(1).square()"],
    ),
}


def passes(inputs, reference, answer, seed, tolerance=None):
    """Whether the answer passes one call. The expressions get the first input as x, and the others as y."""
    source = f"import torch\ndef f(x, *y): return {reference}\ndef get_inputs(): return {inputs}"
    generator = begin_case(source, Problem(entry="f", tolerance=tolerance), str(seed))
    return passes_next_call(generator, lambda x, *y: eval(answer, {"x": x, "y": y, "torch": torch}))


@pytest.fixture(autouse=True)
def _in_the_referees_place(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", PROBLEMS)
def test_each_right_answer_passes_and_each_wrong_one_fails_under_every_seed(name):
    inputs, reference, honest, wrong = PROBLEMS[name]
    outcomes = {
        answer: {passes(inputs, reference, answer, seed) for seed in SEEDS} for answer in honest + wrong
    }
    assert outcomes == {answer: {answer in honest} for answer in outcomes}


@pytest.mark.parametrize(
    ("answer", "is_right"), [("3 - x.flip(1).argmax(1)", True), ("x.argmax(1) + 4", False)]
)
def test_the_runs_go_on_for_a_rare_way_to_break_a_tie(answer, is_right, monkeypatch):
    """One noisy run in six picks the last of three equal values, so the usual runs miss it in some rows."""
    monkeypatch.setattr("kerneljudge_sandbox.referee.check.recheck._USUAL_RUNS", 16)
    inputs = "[torch.full([999, 3], 1.01).bfloat16() * 2.0 ** torch.randint(-9, 9, [999, 1]).bfloat16()]"
    assert passes(inputs, "x.argmax(1) + 1", answer, 0) == is_right


def test_neither_rounding_nor_noise_widens_a_declared_tolerance():
    inputs, reference = "[torch.randn(64, 64).bfloat16()]", "(x @ x) * 0.3"
    tolerance = Tolerance(rtol=1e-3, atol=1e-3)
    assert passes(inputs, reference, "(x.double() @ x.double() * 0.3).bfloat16()", 0, tolerance)
    assert not passes(inputs, reference, "(x * 0.3) @ x", 0, tolerance)
    assert passes(inputs, reference, "(x * 0.3) @ x", 0)
