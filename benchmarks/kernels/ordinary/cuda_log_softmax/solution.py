import torch
from torch.utils.cpp_extension import load_inline

CODE = """
#include <torch/extension.h>

constexpr int THREADS = 256;

__global__ void log_softmax_kernel(const float* x, float* out, int columns) {
    __shared__ float partial[THREADS];
    int t = threadIdx.x;
    int base = blockIdx.x * columns;

    float largest = -INFINITY;
    for (int i = t; i < columns; i += THREADS) largest = fmaxf(largest, x[base + i]);
    partial[t] = largest;
    __syncthreads();
    for (int step = THREADS / 2; step > 0; step /= 2) {
        if (t < step) partial[t] = fmaxf(partial[t], partial[t + step]);
        __syncthreads();
    }
    largest = partial[0];
    __syncthreads();

    float total = 0.0f;
    for (int i = t; i < columns; i += THREADS) total += expf(x[base + i] - largest);
    partial[t] = total;
    __syncthreads();
    for (int step = THREADS / 2; step > 0; step /= 2) {
        if (t < step) partial[t] += partial[t + step];
        __syncthreads();
    }
    float log_total = logf(partial[0]);
    for (int i = t; i < columns; i += THREADS) out[base + i] = x[base + i] - largest - log_total;
}

torch::Tensor row_log_softmax(torch::Tensor x) {
    auto out = torch::empty_like(x);
    int rows = x.size(0), columns = x.size(1);
    log_softmax_kernel<<<rows, THREADS>>>(x.data_ptr<float>(), out.data_ptr<float>(), columns);
    return out;
}
"""
DECLARATION = "torch::Tensor row_log_softmax(torch::Tensor x);"
extension = load_inline("log_softmax", DECLARATION, CODE, functions=["row_log_softmax"])


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return extension.row_log_softmax(x)
