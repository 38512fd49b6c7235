"""What a result says about kernels on a GPU: their resources, their bottlenecks and their bad accesses."""

import pytest

from kerneljudge.models.diagnoses import MAX_DIAGNOSIS_CHARS
from kerneljudge_sandbox.toolchain import find_cuda_tool
from tests.support.flawed_kernels import (
    BAD_ACCESSES,
    FLAWED,
    NO_RACE,
    RACE,
    TOO_MANY_THREADS,
    TUNED,
    in_cuda,
    in_triton,
)
from tests.support.harness import alone, evaluate
from tests.support.kernels import own, reference

pytestmark = pytest.mark.gpu
needs_ncu = pytest.mark.skipif(not find_cuda_tool("ncu"), reason="no Nsight Compute")
needs_sanitizer = pytest.mark.skipif(not find_cuda_tool("compute-sanitizer"), reason="no compute-sanitizer")

RELU = "int i = blockIdx.x * 256 + threadIdx.x;\nif (i < n) y[i] = fmaxf(x[i], 0);"
IN_A_GRAPH = """
if not hasattr(self, "graph"):
    self.x, self.graph = x.clone(), torch.cuda.CUDAGraph()
    launch(self.x)
    with torch.cuda.graph(self.graph):
        self.y = launch(self.x)
self.x.copy_(x)
self.graph.replay()
return self.y.clone()
"""


def judged(judge, sample, **options):
    return evaluate(judge, sample.source, sample.problem, require_own_kernel=True, **options)


def resources_of(judge, sample):
    result = judged(judge, sample)
    (resources,) = [kernel.resources for kernel in result.kernels if kernel.own]
    return resources


def test_each_own_kernel_has_its_resources(gpu_judge):
    tiled = resources_of(gpu_judge, FLAWED["bank_conflicts"])
    assert (tiled.grid, tiled.block, tiled.shared_bytes) == ((128, 128, 1), (32, 8, 1), 4096)
    assert (tiled.local_bytes, tiled.max_occupancy, tiled.tensor_cores) == (0, 1, False)
    spilling = resources_of(gpu_judge, FLAWED["spills"])
    assert (spilling.registers > 128, spilling.local_bytes > 256) == (True, True)
    assert spilling.occupancy_limit == "registers"
    assert resources_of(gpu_judge, TUNED["tensor_cores"]).tensor_cores
    assert resources_of(gpu_judge, FLAWED["no_tensor_cores"]).tensor_cores is False


@alone
@needs_ncu
@pytest.mark.parametrize("bottleneck", [*FLAWED, *TUNED])
def test_a_profile_names_the_bottleneck(gpu_judge, bottleneck):
    result = judged(gpu_judge, (FLAWED | TUNED)[bottleneck], diagnose=["profile"])
    assert result.verdict == "accepted", result.message
    diagnosis = result.diagnosis
    assert [(k.bottleneck, k.near_limit) for k in diagnosis.kernels] == [(bottleneck, bottleneck in TUNED)], (
        diagnosis
    )
    assert ("near its limit" in diagnosis.text) == (bottleneck in TUNED)
    assert len(diagnosis.text) <= MAX_DIAGNOSIS_CHARS


@needs_sanitizer
@pytest.mark.parametrize("name", BAD_ACCESSES)
def test_a_write_out_of_bounds_is_reported_with_the_submissions_line(gpu_judge, name):
    sample, faulty = BAD_ACCESSES[name]
    result = judged(gpu_judge, sample, diagnose=["sanitize"])
    assert (result.score, result.memory_fault) == (0, True), result.message
    assert f"kernel is {'planted' if 'cuda' in name else 'scale'}." in result.message
    assert "CUDA_LAUNCH_BLOCKING" not in result.message
    places = [(error.kind, error.file, error.line) for error in result.diagnosis.errors]
    assert places == [("memory", "submission.py", sample.line_of(faulty))], result.diagnosis.text
    assert faulty in result.diagnosis.text


@needs_sanitizer
def test_a_race_in_shared_memory_is_reported_with_both_lines(gpu_judge):
    diagnosis = judged(gpu_judge, RACE, diagnose=["sanitize"]).diagnosis
    assert [(error.kind, error.kernel) for error in diagnosis.errors] == [("race", "planted")], diagnosis.text
    assert all(f"line {RACE.line_of(text)}" in diagnosis.text for text in ("= x[i]", "y[i] ="))


@needs_sanitizer
@pytest.mark.parametrize("sample", [NO_RACE, NO_RACE._replace(problem=reference(), source=own(IN_A_GRAPH))])
def test_the_sanitizer_finds_nothing_in_a_right_kernel(gpu_judge, sample):
    result = judged(gpu_judge, sample, diagnose=["sanitize"])
    assert (result.verdict, result.diagnosis.errors, result.diagnosis.incomplete) == ("accepted", [], []), (
        result
    )


def test_a_rejected_launch_is_named_with_its_sizes(gpu_judge):
    result = judged(gpu_judge, TOO_MANY_THREADS)
    assert (result.verdict, result.memory_fault) == ("runtime_error", False)
    assert "launch of planted with grid (1, 1, 1), block (2048, 1, 1)" in result.message
    assert "at most 1,024 threads" in result.message


def test_what_a_kernel_prints_is_in_the_output(gpu_judge):
    in_c = in_cuda(RELU + '\nif (i == 7) printf("from thread %d", i);', "9, 256")
    assert evaluate(gpu_judge, in_c).output.endswith("from thread 7")
    printing = 'def k(x, y):\n    tl.device_print("from Triton", tl.program_id(0))'
    assert "from Triton" in evaluate(gpu_judge, in_triton(printing, "k[(1,)](x, y)")).output


def test_tf32_is_named_as_the_cause_of_a_wrong_product(gpu_judge):
    dot = "def k(x, y):\n    i = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)\n    a = tl.load(x + i)\n"
    source = in_triton(dot + "    tl.store(y + i, tl.dot(a, a))", "k[(1,)](x, y)")
    problem = reference("return x @ x", "[torch.randn(64, 64)]")
    assert "tl.dot uses TF32" in evaluate(gpu_judge, source, problem).message
    assert evaluate(gpu_judge, source.replace("a, a", 'a, a, input_precision="ieee"'), problem).is_accepted


@alone
def test_atomic_additions_get_a_note(gpu_judge):
    adding = "int i = blockIdx.x * 256 + threadIdx.x;\natomicAdd(y + i % 64, x[i]);"
    source = in_cuda(adding, "n / 256, 256", "{64}").replace("torch::empty", "torch::zeros")
    result = evaluate(gpu_judge, source, reference("return x.sum(0)", "[torch.rand(4096, 64)]"))
    assert result.verdict == "accepted", result.message
    assert ["different bits" in note for note in result.notes] == [True]
