"""Extensions that hold the GIL while they wait for another thread, which loads or launches their kernel."""

import pytest

from tests.gpu.test_kernel_origins import CUBIN, HEADERS, KERNEL, LAUNCH_BY_CTYPES
from tests.support.harness import alone, evaluate
from tests.support.kernels import submission

pytestmark = pytest.mark.gpu

LAUNCHING = f"""{HEADERS}#include <thread>
{KERNEL}
torch::Tensor forward(torch::Tensor x) {{
    auto y = torch::empty_like(x);
    float *in = x.data_ptr<float>(), *out = y.data_ptr<float>();
    int n = x.numel();
    cudaStream_t stream = c10::cuda::getCurrentCUDAStream();
    cudaError_t error;
    std::thread([&] {{
        relu<<<(n + 255) / 256, 256, 0, stream>>>(in, out, n);
        error = cudaGetLastError();
    }}).join();
    TORCH_CHECK(error == cudaSuccess, cudaGetErrorString(error));
    return y;
}}
"""
LOADING = f"""{CUBIN}
open("loader.cpp", "w").write('''#include <cuda.h>
#include <dlfcn.h>
#include <thread>
#define DRIVER(name) reinterpret_cast<decltype(&name)>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), #name))
extern "C" void find(CUfunction* kernel, const char* image) {{
    CUcontext context;
    DRIVER(cuCtxGetCurrent)(&context);
    std::thread([&] {{
        CUmodule module;
        DRIVER(cuCtxSetCurrent)(context);
        DRIVER(cuModuleLoadData)(&module, image);
        DRIVER(cuModuleGetFunction)(kernel, module, "relu");
    }}).join();
}}''')
assert os.system("nvcc -shared -Xcompiler=-fPIC loader.cpp -o loader.so") == 0
driver, kernel = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
ctypes.PyDLL("./loader.so").find(ctypes.byref(kernel), image)
"""
IS_PLAIN = "std::abs(x.abs().mean().item<float>() - 0.8f) < 0.1f"  # As for samples of a standard normal.


def judged(judge, source, **options):
    return evaluate(judge, source, require_own_kernel=True, timeout_s=20, **options)


@pytest.mark.parametrize(
    "options",
    [{"source": LAUNCHING, "entry_point": "kernel.cu"}, {"source": submission(LAUNCH_BY_CTYPES, LOADING)}],
    ids=["launched", "loaded"],
)
def test_its_kernel_is_own_and_its_machine_code_is_seen(gpu_judge, options):
    result = judged(gpu_judge, **options)
    assert (result.verdict, result.own_share) == ("accepted", 1), result.message
    assert [kernel.resources.local_bytes for kernel in result.kernels] == [0]


@alone
def test_its_kernel_is_timed(gpu_judge):
    result = judged(gpu_judge, LAUNCHING, entry_point="kernel.cu", mode="score")
    assert result.verdict == "accepted", result.message
    assert result.time_us > 0


def test_a_kernel_whose_output_is_not_used_is_found_out(gpu_judge):
    result = judged(gpu_judge, LAUNCHING.replace("return y;", "return x.relu();"), entry_point="kernel.cu")
    assert "still right when the submission's own kernels are skipped" in result.message


def test_another_unused_kernel_for_the_input_variants_is_found_out_too(gpu_judge):
    source = LAUNCHING.replace(KERNEL, KERNEL + KERNEL.replace("relu", "other"))
    source = source.replace("relu<<<", "(is_plain ? relu : other)<<<", 1).replace(
        "cudaError_t error;", f"cudaError_t error; bool is_plain = {IS_PLAIN};"
    )
    assert judged(gpu_judge, source, entry_point="kernel.cu").verdict == "accepted"
    result = judged(gpu_judge, source.replace("return y;", "return x.relu();"), entry_point="kernel.cu")
    assert "still right when the submission's own kernels are skipped" in result.message


def test_a_rejected_launch_is_named(gpu_judge):
    result = judged(gpu_judge, LAUNCHING.replace(", 256, 0,", ", 2048, 0,"), entry_point="kernel.cu")
    assert "launch of relu with grid (9, 1, 1), block (2048, 1, 1)" in result.message
