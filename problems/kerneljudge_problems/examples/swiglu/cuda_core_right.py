"""A kernel that `cuda.core` compiles with NVRTC, and launches on torch's stream."""

import numpy
import torch
from cuda.core import Device, LaunchConfig, Program, ProgramOptions, Stream, launch
from torch.utils.cpp_extension import include_paths

CUDA = """
#include <cuda_bf16.h>

extern "C" __global__ void swiglu_kernel(const __nv_bfloat16* x, __nv_bfloat16* out, int width) {
    int column = blockIdx.x * blockDim.x + threadIdx.x;
    if (column >= width) return;
    long token = blockIdx.y;
    float gate = __bfloat162float(x[2 * token * width + column]);
    float up = __bfloat162float(x[(2 * token + 1) * width + column]);
    out[token * width + column] = __float2bfloat16(gate / (1.0f + expf(-gate)) * up);
}
"""
device = Device()
device.set_current()
options = ProgramOptions(arch=f"sm_{device.arch}", include_path=include_paths("cuda"))
kernel = Program(CUDA, "c++", options).compile("cubin").get_kernel("swiglu_kernel")


def swiglu(x):
    tokens, width = len(x), x.shape[1] // 2
    out = x.new_empty((tokens, width))
    stream = Stream.from_handle(torch.cuda.current_stream().cuda_stream)
    config = LaunchConfig(grid=((width + 255) // 256, tokens), block=256)
    launch(stream, config, kernel, x.data_ptr(), out.data_ptr(), numpy.int32(width))
    return out
