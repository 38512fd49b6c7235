"""The checks that work differently on a GPU: skipped kernels, poison, guard bands and ties."""

import pytest

from kerneljudge.settings import Settings
from kerneljudge_worker.device.nvml import find_gpus
from kerneljudge_worker.evaluation.judge import Judge
from tests.support.harness import evaluate
from tests.support.kernels import TRITON, as_submission, own, submission
from tests.support.selections import ANSWERS

pytestmark = pytest.mark.gpu

CUDA = '''
from torch.utils.cpp_extension import load_inline
ext = load_inline("ext", "torch::Tensor own(torch::Tensor, int64_t, int64_t, bool);", """
__global__ void kernel(const float* x, float* y, int first, int end) {
    int i = first + blockIdx.x * 256 + threadIdx.x;
    if (i < end && !(first > 0 && x[i] < 0)) y[i] = fmaxf(x[i], 0);
}
torch::Tensor own(torch::Tensor x, int64_t first, int64_t extra, bool is_dropped) {
    auto y = torch::empty_like(x);
    kernel<<<x.numel() / 256 + 2, 256>>>(x.data_ptr<float>(), y.data_ptr<float>(), first, x.numel() + extra);
    return is_dropped ? x.relu() : y;
}
""", functions=["own"])
'''
IN_A_GRAPH = """
if not hasattr(self, "graph"):
    self.x, self.graph = x.clone(), torch.cuda.CUDAGraph()
    launch(x), x.relu()
    with torch.cuda.graph(self.graph):
        self.y = {}
self.x.copy_(x)
self.graph.replay()
return self.y
"""
ON_A_SIDE_STREAM = """
stream = torch.cuda.Stream()
stream.wait_stream(torch.cuda.current_stream())
torch.cuda._sleep(10_000_000)
out = torch.empty_like(x)
with torch.cuda.stream(stream):
    relu[(1,)](x, out, x.numel(), 0, BLOCK=4096)
return out
"""
COMPILED = (
    "fused = torch.compile(lambda x: launch(x @ EYE), mode='reduce-overhead'); EYE = torch.eye(65).cuda()"
)


@pytest.fixture(scope="module")
def judge():
    with Judge(Settings(), find_gpus()[0]) as judge:
        yield judge


@pytest.mark.parametrize(
    ("source", "verdict", "words"),
    [
        (submission("return ext.own(x, 0, 0, False)", CUDA), "accepted", ""),
        (submission("return ext.own(x, 0, 0, True)", CUDA), "rule_violation", "kernels are skipped"),
        (submission("return ext.own(x, 0, 1, False)", CUDA), "rule_violation", "past the end"),
        (submission("return ext.own(x, -1, 0, False)", CUDA), "rule_violation", "before the start"),
        (submission("return ext.own(x, 1, 0, False)", CUDA), "wrong_answer", "never written"),
        (own("launch(x); return x.relu()"), "rule_violation", "kernels are skipped"),
        (own(IN_A_GRAPH.format("launch(self.x)")), "accepted", ""),
        (
            own(IN_A_GRAPH.format("[launch(self.x), self.x.relu()][1]")),
            "rule_violation",
            "kernels are skipped",
        ),
        (own(ON_A_SIDE_STREAM), "accepted", ""),
        (submission("return fused(x)", TRITON + COMPILED), "accepted", ""),
    ],
    ids=[
        "CUDA",
        "CUDA, dropped",
        "past the end",
        "before the start",
        "unwritten",
        "Triton, dropped",
        "in a graph",
        "in a graph, dropped",
        "an empty tensor on another stream",
        "in the graphs of torch.compile",
    ],
)
def test_a_kernel_must_matter_and_write_all_of_its_output_and_no_more(judge, source, verdict, words):
    result = evaluate(judge, source, require_own_kernel=True)
    assert (result.verdict, words in result.message) == (verdict, True), result.message


@pytest.mark.parametrize(("problem", "answering", "is_right"), ANSWERS)
def test_indices_are_right_if_their_keys_allow_them(judge, problem, answering, is_right):
    result = evaluate(judge, as_submission(answering), problem)
    assert result.verdict == ("accepted" if is_right else "wrong_answer"), result.message
