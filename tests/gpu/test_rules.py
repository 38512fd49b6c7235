"""The rules that only a GPU can show: whose kernels ran, and which inputs they get."""

import pytest

from kerneljudge.settings import Settings
from kerneljudge_worker.device.nvml import find_gpus
from kerneljudge_worker.evaluation.judge import Judge
from tests.support.harness import alone, evaluate, evaluate_named
from tests.support.kernels import HONEST, declared, own, reference, submission

pytestmark = pytest.mark.gpu

STRICT = {"require_own_kernel": True, "mode": "score"}
LARGE = reference(inputs="[torch.randn(1 << 27)]")
CUDA = '''
from torch.utils.cpp_extension import load_inline
ext = load_inline("ext", "torch::Tensor own(torch::Tensor); torch::Tensor wrapper(torch::Tensor);", """
namespace { template <int N> __global__ void kernel(const float* x, float* y, int n) {
    int i = blockIdx.x * N + threadIdx.x;
    if (i < n) y[i] = fmaxf(x[i], 0);
} }
torch::Tensor own(torch::Tensor x) {
    auto y = torch::empty_like(x);
    kernel<256><<<(x.numel() + 255) / 256, 256>>>(x.data_ptr<float>(), y.data_ptr<float>(), x.numel());
    return y;
}
torch::Tensor wrapper(torch::Tensor x) { return x.relu(); }
""", functions=["own", "wrapper"])
'''


@pytest.fixture(scope="module")
def judge():
    with Judge(Settings(), find_gpus()[0]) as judge:
        yield judge


def test_an_extensions_kernel_is_its_own_and_the_library_kernel_that_it_calls_is_not(judge):
    result = evaluate(judge, submission("ext.wrapper(x); return ext.own(x)", CUDA), require_own_kernel=True)
    assert result.verdict == "accepted", result.message
    assert sorted((k.own, "kernel<256>" in k.name, k.launches) for k in result.kernels) == [
        (False, False, 1),
        (True, True, 1),
    ]


def test_a_compile_error_in_a_cuda_string_has_the_submitted_line(judge):
    source = submission("return ext.own(x)", CUDA.replace("fmaxf(x[i], 0)", "fmaxf(x[j], 0)"))
    result = evaluate(judge, source)
    assert result.verdict == "compile_error"
    assert 'submission.py, line 8 (cuda.cu(7)): error: identifier "j" is undefined' in result.message


@alone
@pytest.mark.parametrize(
    ("source", "verdict"),
    [
        (own("return fused(x)", "fused = torch.compile(lambda x: x.relu())"), "rule_violation"),
        (own("return fused(x)", "fused = torch.compile(lambda x: launch(x + 0.0) * 1)"), "accepted"),
        (own("return launch(x) if torch.cuda.current_stream().query() else x.relu()"), "rule_violation"),
    ],
    ids=["generated", "own inside torch.compile", "only while the GPU is idle"],
)
def test_whose_kernel_it_is_is_seen_as_it_runs(judge, source, verdict):
    result = evaluate(judge, source, **STRICT)
    assert result.verdict == verdict, result.message


def test_a_token_kernel_has_a_small_share(judge):
    token = own("y = x.relu(); y[:64] = launch(x[:64]); return y")
    assert evaluate(judge, token, LARGE, require_own_kernel=True).own_share < 0.1
    assert evaluate(judge, token, LARGE, min_own_share=0.5).verdict == "rule_violation"
    assert evaluate(judge, HONEST, LARGE, min_own_share=0.99).verdict == "accepted"


@alone
def test_a_vectorised_load_fails_the_misaligned_case(judge):
    problem = declared(
        reference(inputs="[torch.randn(4096)]"),
        "hidden_cases=[HiddenCase(label='odd', arrangement='misaligned')]",
    )
    assuming = own("return launch(x) * (x.data_ptr() % 16 == 0)")
    verdicts = [evaluate_named(judge, source, problem).verdict for source in (assuming, HONEST)]
    assert verdicts == ["wrong_answer", "accepted"]


def test_inputs_that_trip_an_assertion_on_the_gpu_are_left_out(judge):
    loss = "return torch.nn.functional.binary_cross_entropy(x, x.flip(0))"
    result = evaluate(judge, submission(loss), reference(loss, "[torch.rand(999)]"))
    assert result.verdict == "accepted", result.message
