"""The GPU's compilers, killed by the host while they work on a right kernel."""

import secrets

import pytest

from kerneljudge.settings import Settings
from kerneljudge_worker.device.nvml import find_gpus
from kerneljudge_worker.evaluation.judge import Judge
from tests.support.harness import evaluate
from tests.support.kernels import BARE, TRITON, submission
from tests.support.killing import descendant, killing

pytestmark = pytest.mark.gpu

# Each is long enough for its compilers to be caught at work.
SLOW_CUDA = """
__global__ void slow(float* x) {
    #pragma unroll
    for (int i = 0; i < 150; ++i) x[i] = sinf(x[i + 1]);
}
"""
SLOW_TRITON = """
@triton.jit
def slow(x):
    value = tl.load(x)
    for _ in tl.static_range(150):
        value = tl.sin(value)
    tl.store(x, value)

def launch_slow():
    slow[(1,)](torch.ones(1, device="cuda"))
"""
FROM_THE_SECOND_CALL = "if hasattr(self, 'called'): launch_slow()\nself.called = True\nreturn x.relu()"


@pytest.fixture(scope="module")
def judge():
    with Judge(Settings(), find_gpus()[0]) as judge:
        yield judge


@pytest.mark.parametrize(
    ("language", "program"),
    [("cuda", "nvcc"), ("cuda", "cicc"), ("cuda", "ptxas"), ("triton", "ptxas"), ("later triton", "ptxas")],
)
def test_a_gpu_compiler_that_is_killed_twice_is_no_compile_error(judge, language, program):
    source = {
        "cuda": submission(top=f"{BARE}build('0', '// {secrets.token_hex()}', cuda_sources={SLOW_CUDA!r})"),
        "triton": submission(top=f"{TRITON}{SLOW_TRITON}launch_slow()"),
        "later triton": submission(FROM_THE_SECOND_CALL, TRITON + SLOW_TRITON),
    }[language]
    with killing(lambda: descendant(program), times=2) as killed:
        result = evaluate(judge, source)
    assert (result.verdict, len(killed)) == ("accepted", 2), result.message
