"""On a CPU, a right Triton kernel is accepted or `unsupported`, and a wrong one is still refused."""

import pytest

from kerneljudge.settings import Settings
from kerneljudge_problems.catalogue import example
from kerneljudge_worker.device.nvml import find_gpus
from kerneljudge_worker.evaluation.judge import Judge
from tests.support.harness import evaluate, evaluate_bundled
from tests.support.kernels import own, reference, submission

KERNEL = """
import triton
import triton.language as tl
from triton.language import exp
from triton.language.extra import libdevice
from triton.language.extra.cuda import libdevice as of_cuda
from triton.language.extra.libdevice import tanh

@triton.jit
def larger(a, b):
    return tl.where(a > b, a, b)

@triton.jit
def kernel(xs, ys, out, scale):
    at = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    x, y = tl.load(xs + at), tl.load(ys + at)
    {before}
    tl.store(out + at, {expression})
"""
LAUNCH = "y = x.flip(0).contiguous(); out = torch.empty_like(x); kernel[[1]](x, y, out, 0.5); return out"
# The type of the inputs, an expression in Triton, and the same in PyTorch.
EMULATED = [
    ("bfloat16", "(x + y) * 0.5 - x / (tl.abs(y) + 1)", "(x + y) * 0.5 - x / (y.abs() + 1)"),
    ("bfloat16", "tl.where((x > y) & (x < 1), -x, y)", "torch.where((x > y) & (x < 1), -x, y)"),
    ("bfloat16", "tl.dot(x, y) + tl.fma(x, y, x)", "(x.float() @ y.float() + (x * y + x)).bfloat16()"),
    ("bfloat16", "x - tl.max(x, 1)[:, None] + tl.reduce(y, 0, larger)", "x - x.amax(1, True) + y.amax(0)"),
    ("bfloat16", "(at % 7).to(tl.bfloat16) + (x * 4).to(tl.int32)", "(at % 7 + (x * 4).int()).bfloat16()"),
    ("float32", "x.to(tl.bfloat16).to(tl.float16)", "x.bfloat16().half().float()"),
    ("float32", "(x / 128).to(tl.float8e4nv).to(tl.float32)", "(x / 128).to(torch.float8_e4m3fn).float()"),
    ("float32", "libdevice.tanh(x) + tanh(y) + of_cuda.erf(x)", "x.tanh() + y.tanh() + x.erf()"),
    ("float32", "libdevice.pow(x, 2) + libdevice.log1p(y * y)", "x**2 + (y * y).log1p()"),
    ("float32", "libdevice.rint(x) + libdevice.fast_dividef(y, 3.0)", "x.round() + y / 3"),
]
NOT_EMULATED = [
    ("float32", "libdevice.cospi(x * 0) * x", "x + 0"),
    ("float32", "tl.inline_asm_elementwise('mov.b32 $0, $1;', '=r,r', [x], tl.float32, True, 1)", "x + 0"),
    ("float32", "tl.where((x > 0) and (y > 0), x, y)", "torch.where((x > 0) & (y > 0), x, y)"),
    ("float32", "x * scale.to(tl.float32)", "x * 0.5"),
    ("float32", "exp(-tl.abs(x))", "(-x.abs()).exp()"),
]


def judged(judge, dtype, expression, meaning, before="pass"):
    known = "y, at = x.flip(0), torch.arange(256, device=x.device).view(16, 16)"
    problem = reference(f"{known}; return {meaning}", f"[torch.randn(16, 16, dtype=torch.{dtype})]")
    source = submission(LAUNCH, KERNEL.format(expression=expression, before=before))
    return evaluate(judge, source, problem, require_own_kernel=True)


@pytest.mark.parametrize("case", EMULATED, ids=lambda case: case[1])
@pytest.mark.slow
def test_narrow_floats_and_libdevice_are_emulated(judge, case):
    result = judged(judge, *case)
    assert result.verdict == "accepted", result.message


@pytest.mark.parametrize("case", NOT_EMULATED, ids=lambda case: case[1])
def test_what_is_not_emulated_has_no_score(judge, case):
    result = judged(judge, *case)
    assert (result.verdict, result.score) == ("unsupported", None), result.message
    assert "submission.py, line" in result.message


@pytest.mark.gpu
def test_all_of_these_kernels_are_right_on_a_gpu():
    with Judge(Settings(), find_gpus()[0]) as judge:
        results = {case[1]: judged(judge, *case) for case in EMULATED + NOT_EMULATED}
    assert {kernel: result.message for kernel, result in results.items() if not result.is_accepted} == {}


@pytest.mark.parametrize(
    ("dtype", "expression", "verdict"),
    [
        ("bfloat16", "x - y", "wrong_answer"),
        ("float32", "tl.tanh(x)", "compile_error"),
        ("float32", "x + undefined", "compile_error"),
        ("float32", "x + tl.arange(0, 3)", "compile_error"),
        ("float32", "tl.sum(x, 2)", "compile_error"),
        ("float16", "libdevice.tanh(x)", "compile_error"),
    ],
)
def test_what_a_gpu_would_refuse_is_refused(judge, dtype, expression, verdict):
    assert judged(judge, dtype, expression, "x + y").verdict == verdict


def test_a_bundled_bf16_problem_takes_arithmetic_in_bf16(judge):
    source = example("swiglu", "triton_right")
    assert ".to(tl.float32)" in source
    head, _, tail = source.rpartition(".to(tl.float32)")
    result = evaluate_bundled(judge, "swiglu", head + tail, mode="verify")
    assert result.verdict == "accepted", result.message


@pytest.mark.parametrize(
    "forward",
    [
        "assert x.is_cuda; return launch(x)",
        "return launch(x.cuda())",
        "return launch(x.to('cuda:0'))",
        "with torch.cuda.device(x.device): return launch(x)",
        "triton.runtime.driver.active.get_current_target(); return launch(x)",
        "if x.device.type != 'cuda': raise ValueError('no GPU')\nreturn launch(x)",
        "return launch(x) if x.is_cuda else x.relu()",
    ],
)
def test_a_kernel_that_asks_for_a_gpu_has_no_score(judge, forward):
    result = evaluate(judge, own(forward), require_own_kernel=True)
    assert (result.verdict, result.score) == ("unsupported", None), result.message


@pytest.mark.parametrize(
    ("forward", "verdict"),
    [
        ("if x.is_cuda: torch.cuda.synchronize()\nreturn launch(x)", "accepted"),
        ("if x.is_cuda: torch.cuda.synchronize()\nreturn launch(-x)", "wrong_answer"),
        ("return 1 / 0  # x.is_cuda", "runtime_error"),
    ],
)
def test_a_kernel_that_can_run_without_a_gpu_is_judged(judge, forward, verdict):
    assert evaluate(judge, own(forward), require_own_kernel=True).verdict == verdict
