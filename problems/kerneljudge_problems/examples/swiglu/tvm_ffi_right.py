"""A library that TVM-FFI builds, without torch's headers."""

import tvm_ffi.cpp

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

void launch(tvm::ffi::TensorView x, tvm::ffi::TensorView out) {
    int tokens = out.size(0), width = out.size(1);
    auto stream = static_cast<cudaStream_t>(TVMFFIEnvGetStream(kDLCUDA, x.device().device_id));
    swiglu_kernel<<<dim3((width + 255) / 256, tokens), 256, 0, stream>>>(
        static_cast<__nv_bfloat16*>(x.data_ptr()), static_cast<__nv_bfloat16*>(out.data_ptr()), width);
}
"""
launch = tvm_ffi.cpp.load_inline("swiglu", cuda_sources=CUDA, functions=["launch"]).launch


def swiglu(x):
    out = x.new_empty((len(x), x.shape[1] // 2))
    launch(x, out)
    return out
