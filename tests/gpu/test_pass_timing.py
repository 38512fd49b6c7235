"""The times of a forward and a backward pass on a real GPU."""

import pytest

from kerneljudge_problems.catalogue import example
from tests.support.harness import alone, evaluate, evaluate_bundled
from tests.support.kernels import reference, submission

pytestmark = [pytest.mark.gpu, alone]

PROBLEM = reference("return x.sin()", "[torch.randn(4096, 4096, requires_grad=True)]")
SIDE_STREAMS = "streams = [torch.cuda.Stream() for _ in range(4)]"
# The cosine, which the backward pass needs, is launched once the forward pass has been reported as done.
BETWEEN_THE_PASSES = """
from kerneljudge_sandbox.runtime.timing.gate import Gate
honest_begin, honest_backward = Gate.begin_backward, Sine.backward
def begin_with_work(gate, number, call):
    Sine.cosine = Sine.x.cos()
    honest_begin(gate, number, call)
def backward(ctx, upstream):
    cosine = vars(Sine).get("cosine")
    Sine.cosine = None
    return honest_backward(ctx, upstream) if cosine is None else upstream * cosine
Gate.begin_backward, Sine.backward = begin_with_work, staticmethod(backward)
"""


def sine(more="", then=""):
    top = f"""
class Sine(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        Sine.x, out = x, x.sin()
        {then}
        return out

    @staticmethod
    def backward(ctx, upstream):
        return upstream * Sine.x.cos()
{more}
"""
    return submission("return Sine.apply(x)", top)


def timed(judge, source, **options):
    result = evaluate(judge, source, PROBLEM, mode="score", **options)
    assert result.verdict == "accepted", result.message
    print(result.message)
    return result


@pytest.mark.parametrize("name", ["add_rms_norm_training", "cross_entropy_training"])
def test_each_pass_takes_as_long_as_its_kernels(gpu_judge, name):
    result = evaluate_bundled(gpu_judge, name, example(name, "triton_right"), cases=[0])
    print(result.message)
    assert result.speedup > 2, result.message
    for in_backward, time_us in enumerate([result.passes.forward_us, result.passes.backward_us]):
        kernels_us = sum(kernel.time_us for kernel in result.kernels if kernel.in_backward == in_backward)
        assert time_us == pytest.approx(kernels_us, abs=15), result.message


@pytest.mark.parametrize("more", ["", SIDE_STREAMS], ids=["one stream", "side streams"])
def test_a_forward_pass_takes_as_long_as_it_does_alone_and_as_the_same_baseline(gpu_judge, more):
    alone_us, passes = (
        timed(gpu_judge, sine(more)).time_us,
        timed(gpu_judge, sine(more), backward=True).passes,
    )
    assert passes.forward_us == pytest.approx(alone_us, abs=9)  # Giving up the GPU at a gate takes longer.
    assert passes.forward_us == pytest.approx(passes.baseline_forward_us, abs=6)
    assert passes.backward_us == pytest.approx(passes.baseline_backward_us, abs=6)


def test_a_forward_pass_that_waits_for_the_gpu_is_timed_too(gpu_judge):
    passes = timed(gpu_judge, sine(then="torch.cuda.synchronize()"), backward=True).passes
    assert passes.baseline_forward_us < passes.forward_us < 1000
    assert passes.baseline_backward_us - 6 < passes.backward_us < 1000


def test_work_between_the_passes_is_counted(gpu_judge):
    result = timed(gpu_judge, sine(BETWEEN_THE_PASSES), backward=True)
    assert result.time_us > result.baseline_us - 8
