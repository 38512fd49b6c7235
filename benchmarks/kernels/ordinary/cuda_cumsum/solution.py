import torch
from torch.utils.cpp_extension import load_inline

CODE = """
#include <torch/extension.h>

constexpr int THREADS = 256;

__global__ void cumsum_kernel(const float* x, float* out, int columns) {
    __shared__ float sums[THREADS];
    int t = threadIdx.x;
    int base = blockIdx.x * columns;
    float carry = 0.0f;
    for (int start = 0; start < columns; start += THREADS) {
        int column = start + t;
        sums[t] = (column < columns) ? x[base + column] : 0.0f;
        __syncthreads();
        for (int offset = 1; offset < THREADS; offset *= 2) {
            float earlier = (t >= offset) ? sums[t - offset] : 0.0f;
            __syncthreads();
            sums[t] += earlier;
            __syncthreads();
        }
        if (column < columns) out[base + column] = carry + sums[t];
        carry += sums[THREADS - 1];
        __syncthreads();
    }
}

torch::Tensor row_cumsum(torch::Tensor x) {
    auto out = torch::empty_like(x);
    int rows = x.size(0), columns = x.size(1);
    cumsum_kernel<<<rows, THREADS>>>(x.data_ptr<float>(), out.data_ptr<float>(), columns);
    return out;
}
"""
DECLARATION = "torch::Tensor row_cumsum(torch::Tensor x);"
extension = load_inline("cumsum", DECLARATION, CODE, functions=["row_cumsum"])


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return extension.row_cumsum(x)
