"""A raw kernel of CuPy's, which is given the addresses of torch's tensors."""

import cupy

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
kernel = cupy.RawKernel(CUDA, "swiglu_kernel")


def swiglu(x):
    tokens, width = len(x), x.shape[1] // 2
    out = x.new_empty((tokens, width))
    kernel(((width + 255) // 256, tokens), (256,), (x.data_ptr(), out.data_ptr(), cupy.int32(width)))
    return out
