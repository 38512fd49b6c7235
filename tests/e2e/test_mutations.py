"""The mutation benchmark makes the mistakes that it names, and none that could hang a GPU."""

import ast
from collections import Counter

import pytest

from mutants import KERNELS, JudgedMutant, Outcome, pick, summarise
from mutations import mutants_of
from workloads import workloads_in

TRITON = """
@triton.jit
def row_sum(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    step = BLOCK * 2
    acc = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, n, step):
        i = start + tl.arange(0, BLOCK)
        mask = i < n  # A comment with a + in it.
        x = tl.load(x_ptr + row * n + i, mask=mask, other=1.0)
        acc += x
    for back in range(n - 1, 0, -1):
        tl.debug_barrier()
    tl.atomic_add(out_ptr, tl.sum(acc) * 0.5 + row)

out = torch.zeros(1 + 1)
"""

CUDA = """
__global__ void row_sum(const float* x, float* out, int n) {
    __shared__ float partial[256 + 1];
    int warps = blockDim.x / 32;
    int stride = warps * 32;
    int warp = threadIdx.x / 32;
    if (blockIdx.x >= n) return;
    float sum = 0.0f;
    for (int i = threadIdx.x; i < n; i += stride) sum += x[blockIdx.x * n + i];
    partial[threadIdx.x] = sum;
    __syncthreads();
    for (int half = 256 / 2; half >= 1; half = half / 2) {
        if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
    }
    if (warp < 1) {
        sum += __shfl_down_sync(0xffffffff, sum, 16);
    }
    out[blockIdx.x] = sum * 0.5f + partial[0];
}

int host(int n) { return n + 1; }
"""


@pytest.mark.parametrize(
    ("source", "kind", "after"),
    [
        (TRITON, "dropped mask", "x = tl.load(x_ptr + row * n + i)"),
        (TRITON, "dropped term", "tl.atomic_add(out_ptr, tl.sum(acc) * 0.5)"),
        (TRITON, "dropped barrier", "pass"),
        (TRITON, "dropped initialisation", "out = torch.empty(1 + 1)"),
        (TRITON, "dropped initialisation", "x = tl.load(x_ptr + row * n + i, mask=mask)"),
        (TRITON, "off by one", "mask = i <= n  # A comment with a + in it."),
        (TRITON, "off by one", "for start in range(1, n, step):"),
        (TRITON, "wrong constant", "tl.atomic_add(out_ptr, tl.sum(acc) * 1.0 + row)"),
        (TRITON, "wrong operator", "acc = x"),
        (TRITON, "wrong stride", "x = tl.load(x_ptr + row * (n - 1) + i, mask=mask, other=1.0)"),
        (TRITON, "narrower type", "acc = (acc + (x)).to(tl.float16).to(acc.dtype)"),
        (CUDA, "dropped mask", "if (true) partial[threadIdx.x] += partial[threadIdx.x + half];"),
        (CUDA, "dropped term", "out[blockIdx.x] = sum * 0.5f;"),
        (CUDA, "dropped barrier", ";"),
        (CUDA, "dropped initialisation", "float sum;"),
        (CUDA, "off by one", "for (int i = threadIdx.x; i <= n; i += stride) sum += x[blockIdx.x * n + i];"),
        (CUDA, "off by one", "partial[threadIdx.x + 1] = sum;"),
        (CUDA, "wrong constant", "float sum = 1.0f;"),
        (CUDA, "wrong operator", "out[blockIdx.x] = sum * 0.5f - partial[0];"),
        (CUDA, "wrong stride", "sum += x[blockIdx.x * (n - 1) + i];"),
        (CUDA, "narrower type", "sum = float(at::Half(sum + (x[blockIdx.x * n + i])));"),
    ],
    ids=lambda value: {TRITON: "Triton", CUDA: "CUDA"}.get(value),
)
def test_each_kind_makes_its_edit_in_one_line(source, kind, after):
    mutant = next(m for m in mutants_of(source) if m.kind == kind and m.after.endswith(after))
    lines = source.split("\n")
    assert mutant.before == lines[mutant.line - 1].strip()
    lines[mutant.line - 1] = lines[mutant.line - 1].replace(mutant.before, mutant.after)
    assert mutant.source == "\n".join(lines)


@pytest.mark.parametrize(
    ("source", "kept"),
    [
        (TRITON, [", step):", "step = BLOCK * 2", "range(n - 1, 0, -1)"]),
        (CUDA, ["i += stride)", "stride = warps * 32;", "warps = blockDim.x / 32;"]),
        (CUDA, ["for (int half = 256 / 2; half >= 1; half = half / 2)"]),
        (CUDA, ["if (blockIdx.x >= n) return;", "if (warp < 1) {", "warp = threadIdx.x / 32;", "0xffffffff"]),
        (TRITON, ["# A comment with a + in it.", "(1 + 1)"]),
        (CUDA, ["partial[256 + 1]", "return n + 1;"]),
    ],
    ids=[
        "Triton steps",
        "CUDA steps",
        "downward loop",
        "divergence",
        "Python's host code",
        "C++'s host code",
    ],
)
def test_what_controls_loops_and_barriers_or_lies_outside_kernels_is_kept(source, kept):
    assert [m.after for m in mutants_of(source) if not all(text in m.source for text in kept)] == []


def test_a_step_is_followed_through_calls():
    source = """
    __device__ int twice(int a) { return a * 2; }
    __device__ void fill(float* row, int n, int step) {
        for (int i = 0; i < n; i += step) row[i] = 1.0f;
    }
    __global__ void kernel(float* out, int n) {
        int wide = twice(n - 1);
        fill(out, n, wide + 1);
    }
    """
    assert {mutant.line for mutant in mutants_of(source)} == {4}


def test_a_function_that_waits_is_left_whole_and_so_are_its_callers():
    source = """
    __device__ void wait(int* count, int n) { while (atomicAdd(count, 0) < n - 1); }
    __global__ void waiting(int* count, int n) { atomicAdd(count, n + 1); wait(count, n); }
    __global__ void other(float* out) { out[0] = 1.0f; }
    """
    assert {mutant.line for mutant in mutants_of(source)} == {4}


def test_the_ordinary_kernels_give_enough_mutants_of_every_kind():
    picked = [pick(workload, 14) for workload in workloads_in(KERNELS / "ordinary")]
    assert sum(map(bool, picked)) >= 25
    assert sum(map(len, picked)) >= 300
    kinds = Counter(mutant.kind for mutants in picked for mutant in mutants)
    assert len(kinds) == 9
    assert min(kinds.values()) >= 10
    for mutants in picked:
        assert len({mutant.after for mutant in mutants}) == len(mutants)
        for mutant in mutants:
            ast.parse(mutant.source)


def test_only_listed_survivors_and_mutants_that_do_not_compile_are_left_out_of_the_table(capsys):
    def judged(after, *verdicts):
        strict, kernelbench = (Outcome(verdict=verdict, message="") for verdict in verdicts)
        place = {"kernel": "k", "kind": "off by one", "line": 1, "before": "", "after": after}
        return JudgedMutant(**place, strict=strict, kernelbench=kernelbench)

    mutants = [
        judged("caught", "wrong_answer", "accepted"),
        judged("listed but caught", "runtime_error", "accepted"),
        judged("missed", "accepted", "wrong_answer"),
        judged("listed", "accepted", "accepted"),
        judged("broken", "compile_error", "compile_error"),
    ]
    summarise(mutants, {("k", "listed"): "rounding", ("k", "listed but caught"): "equivalent"})
    report = capsys.readouterr().out
    assert "| Off by one | 3 | 66.7% (2) | 33.3% (1) |" in report
    assert "rounding: 1\nMissed: 1\nCaught only by KernelBench's rule: 1\n" in report
