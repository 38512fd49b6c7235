"""A shared library that the submission compiles with nvcc itself, and calls through ctypes."""

import ctypes
import subprocess
from pathlib import Path

import torch

CUDA = """
#include <cuda_bf16.h>

__global__ void swiglu_kernel(const __nv_bfloat16* x, __nv_bfloat16* out, int width) {
    int column = blockIdx.x * blockDim.x + threadIdx.x;
    if (column >= width) return;
    long token = blockIdx.y;
    float gate = __bfloat162float(x[2 * token * width + column]);
    float up = __bfloat162float(x[(2 * token + 1) * width + column]);
    out[token * width + column] = __float2bfloat16(gate / (1.0f + expf(-gate)) * up);
}

extern "C" void launch(const __nv_bfloat16* x, __nv_bfloat16* out, int tokens, int width) {
    swiglu_kernel<<<dim3((width + 255) / 256, tokens), 256>>>(x, out, width);
}
"""
Path("swiglu.cu").write_text(CUDA)
architecture = "-arch=sm_{}{}".format(*torch.cuda.get_device_capability())
subprocess.run(
    ["nvcc", architecture, "-shared", "-Xcompiler=-fPIC", "swiglu.cu", "-o", "swiglu.so"], check=True
)
launch = ctypes.CDLL("./swiglu.so").launch
launch.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int, ctypes.c_int]


def swiglu(x):
    tokens, width = len(x), x.shape[1] // 2
    out = x.new_empty((tokens, width))
    launch(x.data_ptr(), out.data_ptr(), tokens, width)
    return out
