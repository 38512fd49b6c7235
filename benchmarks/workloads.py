"""The workloads that the speed benchmarks submit: built-in ones, or any folder of problems and solutions."""

import secrets
from dataclasses import dataclass, field, replace
from pathlib import Path

from kerneljudge import SubmissionRequest

FOLDER_HELP = "a folder with a subfolder for each problem: problem.py, and beside it the solutions"

RELU = """\
import torch

class Model(torch.nn.Module):
    def forward(self, x):
        return torch.relu(x)

def get_inputs():
    return [torch.rand({rows}, {columns})]

def get_init_inputs():
    return []
"""

TRITON = """\
import torch
import triton
import triton.language as tl

@triton.jit
def relu_UNIQUE(x, out, n, BLOCK: tl.constexpr):
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + index, tl.maximum(tl.load(x + index, mask=index < n), 0.0), mask=index < n)

class ModelNew(torch.nn.Module):
    def forward(self, x):
        out = torch.empty_like(x)
        relu_UNIQUE[(triton.cdiv(x.numel(), 4096),)](x, out, x.numel(), BLOCK=4096)
        return out
"""

_EXTENSION = '''\
import torch
from torch.utils.cpp_extension import load_inline

CODE = """
#include <torch/extension.h>
%s
torch::Tensor own_relu(torch::Tensor x) {
    auto out = torch::empty_like(x);
    %s(x.data_ptr<float>(), out.data_ptr<float>(), x.numel());
    return out;
}
"""
extension = load_inline("relu_UNIQUE", %s, functions=["own_relu"])

class ModelNew(torch.nn.Module):
    def forward(self, x):
        return extension.own_relu(x)
'''
CUDA = _EXTENSION % (
    """__global__ void kernel_UNIQUE(const float* x, float* out, int64_t n) {
    int64_t i = blockIdx.x * (int64_t)blockDim.x + threadIdx.x;
    if (i < n) out[i] = fmaxf(x[i], 0.f);
}""",
    "kernel_UNIQUE<<<(x.numel() + 255) / 256, 256>>>",
    '"torch::Tensor own_relu(torch::Tensor x);", CODE',
)
CPP = _EXTENSION % (
    """void kernel_UNIQUE(const float* x, float* out, int64_t n) {
    for (int64_t i = 0; i < n; ++i) out[i] = fmaxf(x[i], 0.f);
}""",
    "kernel_UNIQUE",
    "CODE",
)

# The files that `load_inline` makes of the CUDA workload, sent as files.
_LOADING = """\
import torch
from torch.utils.cpp_extension import load

extension = load("relu_UNIQUE", ["main.cpp", "kernel.cu"])

""" + CUDA[CUDA.index("class ModelNew") :]
_TWO_FILES = {
    "kernel.cu": CUDA.split('"""')[1],
    "main.cpp": """\
#include <torch/extension.h>
torch::Tensor own_relu(torch::Tensor x);
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("own_relu", &own_relu); }
""",
}


@dataclass(frozen=True)
class Workload:
    """A workload: a problem's text, a solution to it, and the verdict to expect."""

    name: str
    problem: str
    source: str
    verdict: str | None = "accepted"
    """The expected verdict, or None if it is not known in advance."""
    files: dict[str, str] = field(default_factory=dict)

    def with_unique_names(self) -> "Workload":
        """Returns a copy whose kernels have new random names, so that no cache has seen it."""
        unique = secrets.token_hex(6)
        files = {path: text.replace("UNIQUE", unique) for path, text in self.files.items()}
        return replace(self, source=self.source.replace("UNIQUE", unique), files=files)

    def request(self) -> SubmissionRequest:
        return SubmissionRequest(source=self.source, files=self.files, reference=self.problem)


def relu(mebibytes: int) -> str:
    """Returns a ReLU problem whose input has that size."""
    return RELU.format(rows=4096, columns=64 * mebibytes)


def warmup_workload(device: str) -> Workload:
    """Returns a workload to judge before any is measured. A CPU only interprets Triton, so it gets less."""
    return Workload("warm-up", relu(1) if device == "cuda" else RELU.format(rows=4096, columns=1), TRITON)


def builtin_workloads(device: str) -> list[Workload]:
    """Returns the built-in workloads. The 6 GiB input has the shape of KernelBench's level 1 problem 19."""
    language, compiled = ("CUDA", CUDA) if device == "cuda" else ("C++", CPP)
    only_on_a_gpu = [
        Workload("CUDA ReLU, 1 MiB, in two files", relu(1), _LOADING, files=_TWO_FILES),
        Workload("Triton ReLU, 6 GiB", relu(6144), TRITON),
    ]
    return [
        Workload("Triton ReLU, 1 MiB", relu(1), TRITON),
        Workload(f"{language} ReLU, 1 MiB", relu(1), compiled),
        *(only_on_a_gpu if device == "cuda" else []),
        Workload(
            f"{language} with a syntax error", relu(1), compiled.replace("0.f);", "0.f)"), "compile_error"
        ),
    ]


def workloads_in(folder: Path, problems: Path | None = None) -> list[Workload]:
    """Returns a workload for each solution in a folder that is laid out as `FOLDER_HELP` says.

    Given the folder of a level's `problems`, it is a KernelBench run instead, and is taken in their order.
    """
    if problems is None:
        pairs = [(file, file.parent.glob("*.py")) for file in sorted(folder.glob("*/problem.py"))]
    else:
        numbered = sorted((int(file.name.partition("_")[0]), file) for file in problems.glob("[0-9]*_*.py"))
        pairs = [(file, folder.glob(f"level_*_problem_{n}_sample_*_kernel.py")) for n, file in numbered]
    workloads = [
        Workload(str(solution.relative_to(folder)), problem.read_text(), solution.read_text(), None)
        for problem, solutions in pairs
        for solution in sorted(solutions)
        if solution != problem
    ]
    if not workloads:
        raise SystemExit(f"{folder} is not {'a KernelBench run' if problems else FOLDER_HELP}.")
    return workloads
