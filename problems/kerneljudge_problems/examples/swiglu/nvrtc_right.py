"""A kernel that torch compiles with NVRTC."""

import torch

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
kernel = torch.cuda._compile_kernel(CUDA, "swiglu_kernel")


def swiglu(x):
    tokens, width = len(x), x.shape[1] // 2
    out = x.new_empty((tokens, width))
    kernel(grid=((width + 255) // 256, tokens, 1), block=(256, 1, 1), args=[x, out, width])
    return out
