"""Known kernels: submissions known to be right.

A host that refuses one cannot be trusted to refuse others.
"""

from dataclasses import dataclass

from kerneljudge.models.submissions import SubmissionRequest
from kerneljudge_problems.catalogue import example
from kerneljudge_sandbox import toolchain
from kerneljudge_sandbox.adapters.backends.interface import Backend
from kerneljudge_sandbox.ipc.builder_messages import BuildExtension
from kerneljudge_worker.device.processes import ProcessFactory
from kerneljudge_worker.evaluation.state import Toolchain

_TIMEOUT_S = 60
_REFERENCE = """
import torch

class Model(torch.nn.Module):
    def forward(self, x):
        return 2 * x + 1

def get_inputs():
    return [torch.randn(256)]
"""
_SMALL_SWIGLU = """
import torch
from kerneljudge_problems import Problem

PROBLEM = Problem(entry="swiglu")

def swiglu(x):
    gate, up = x.float().chunk(2, dim=-1)
    return (torch.nn.functional.silu(gate) * up).to(x.dtype)

def get_inputs():
    return [torch.randn(4, 512, dtype=torch.bfloat16)]
"""
_MODULE = """
import torch

class ModelNew(torch.nn.Module):
    def forward(self, x):
        return affine(x)
"""
_TRITON = """
import triton
import triton.language as tl

@triton.jit
def kernel(x, y):
    at = tl.arange(0, 256)
    tl.store(y + at, 2 * tl.load(x + at) + 1)

def affine(x):
    y = torch.empty_like(x)
    kernel[(1,)](x, y)
    return y
"""
_IN_CPP = "void run(const float* x, float* y) { for (int i = 0; i < 256; ++i) y[i] = 2 * x[i] + 1; }"
_IN_CUDA = """
__global__ void kernel(const float* x, float* y) { y[threadIdx.x] = 2 * x[threadIdx.x] + 1; }
void run(const float* x, float* y) { kernel<<<1, 256>>>(x, y); }
"""
_WITH_PYTHONS_HEADER = """
#include <Python.h>
void run(const float* x, float* y);
static PyObject* call(PyObject*, PyObject* arguments) {
    unsigned long long x, y;
    if (!PyArg_ParseTuple(arguments, "KK", &x, &y)) return nullptr;
    run(reinterpret_cast<float*>(x), reinterpret_cast<float*>(y));
    Py_RETURN_NONE;
}
static PyMethodDef methods[] = {{"call", call, METH_VARARGS}, {}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "known", nullptr, -1, methods};
PyMODINIT_FUNC PyInit_known() { return PyModule_Create(&definition); }
"""
_WITH_TENSORS = """
void run(const float* x, float* y);
void call(torch::Tensor x, torch::Tensor y) { run(x.data_ptr<float>(), y.data_ptr<float>()); }
"""
_EXTENSION = """
from torch.utils.cpp_extension import load_inline

extension = load_inline(**{build!r})

def affine(given):
    x = given.to({device!r})
    y = torch.empty_like(x)
    extension.call({arguments})
    return y.to(given.device)
"""


@dataclass(frozen=True)
class KnownKernel:
    """A right submission that exercises one part of the host's toolchain."""

    name: str
    request: SubmissionRequest
    advice: str = ""
    """What to do if it fails, beyond what its error says."""
    build: BuildExtension | None = None


def known_kernels(processes: ProcessFactory, wanted: Toolchain) -> list[KnownKernel]:
    """Return the known kernels of a toolchain.

    Those that need a compiler which is not installed are left out, since such a submission is `unsupported`
    in any case.
    """
    if wanted == "triton":
        return [KnownKernel("Triton kernel", _request(_TRITON))]
    in_cuda = processes.gpu is not None and toolchain.cuda_home() is not None
    language, support = "CUDA" if in_cuda else "C++", processes.builds.support
    plain = _build(_WITH_PYTHONS_HEADER, in_cuda=in_cuda, no_implicit_headers=True)
    if processes.builds.missing_requirement(plain):
        return []
    kernels = [
        KnownKernel(
            f"{language} kernel", _request_of(plain, "x.data_ptr(), y.data_ptr()", processes), build=plain
        )
    ]
    if processes.builds.is_thin and support.folder.is_dir():  # Until it is built, nothing can depend on it.
        build = _build(_WITH_TENSORS, in_cuda=in_cuda, functions=["call"])
        thin = _request_of(build, "x, y", processes)
        advice = f"If the support library is damaged, delete {support.folder}, and it is built again."
        kernels.append(KnownKernel(f"{language} kernel on the support library", thin, advice, build))
    return kernels


def known_kernel_of(backend: Backend) -> KnownKernel:
    """Return a back end's example, with a small problem for it."""
    source = example("swiglu", str(backend.example))
    request = SubmissionRequest(source=source, reference=_SMALL_SWIGLU, mode="verify", timeout_s=_TIMEOUT_S)
    return KnownKernel(f"{backend.title} kernel", request)


def _build(binding: str, *, in_cuda: bool, **arguments: object) -> BuildExtension:
    sources = (
        {"cpp_sources": binding, "cuda_sources": _IN_CUDA} if in_cuda else {"cpp_sources": binding + _IN_CPP}
    )
    return BuildExtension.model_validate({"name": "known", **sources, **arguments})


def _request_of(build: BuildExtension, arguments: str, processes: ProcessFactory) -> SubmissionRequest:
    device = "cuda" if build.needs_cuda else "cpu"
    code = _EXTENSION.format(build=build.model_dump(exclude_unset=True), device=device, arguments=arguments)
    return _request(code, require_own_kernel=device == processes.device)


def _request(code: str, *, require_own_kernel: bool = True) -> SubmissionRequest:
    return SubmissionRequest(
        source=code + _MODULE,
        reference=_REFERENCE,
        mode="verify",
        require_own_kernel=require_own_kernel,
        timeout_s=_TIMEOUT_S,
    )
