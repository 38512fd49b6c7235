"""A torch extension, built by `load_inline`."""

from torch.utils.cpp_extension import load_inline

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

torch::Tensor swiglu(torch::Tensor x) {
    int tokens = x.size(0), width = x.size(1) / 2;
    auto out = torch::empty({tokens, width}, x.options());
    swiglu_kernel<<<dim3((width + 255) / 256, tokens), 256>>>(
        static_cast<__nv_bfloat16*>(x.data_ptr()), static_cast<__nv_bfloat16*>(out.data_ptr()), width);
    return out;
}
"""
swiglu = load_inline("swiglu", "torch::Tensor swiglu(torch::Tensor x);", CUDA, functions=["swiglu"]).swiglu
