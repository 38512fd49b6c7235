import torch
from torch.utils.cpp_extension import load_inline

CODE = """
#include <torch/extension.h>

constexpr int THREADS = 256;
constexpr int WARPS = THREADS / 32;

__device__ float block_sum(float value) {
    __shared__ float partial[WARPS];
    for (int offset = 16; offset > 0; offset /= 2) value += __shfl_down_sync(0xffffffff, value, offset);
    if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = value;
    __syncthreads();
    float sum = 0.0f;
    for (int warp = 0; warp < WARPS; ++warp) sum += partial[warp];
    __syncthreads();
    return sum;
}

__global__ void group_norm_kernel(
    const float* x, const float* weight, const float* bias, float* out, int groups, int width, int area) {
    int size = width * area;
    int base = blockIdx.x * size;
    float total = 0.0f;
    for (int i = threadIdx.x; i < size; i += THREADS) total += x[base + i];
    float mean = block_sum(total) / size;
    float squares = 0.0f;
    for (int i = threadIdx.x; i < size; i += THREADS) {
        float centred = x[base + i] - mean;
        squares += centred * centred;
    }
    float variance = block_sum(squares) / size;
    float scale = rsqrtf(variance + 1e-5f);
    for (int i = threadIdx.x; i < size; i += THREADS) {
        int channel = (blockIdx.x % groups) * width + i / area;
        out[base + i] = (x[base + i] - mean) * scale * weight[channel] + bias[channel];
    }
}

torch::Tensor normalise(torch::Tensor x, torch::Tensor weight, torch::Tensor bias, int64_t groups) {
    auto out = torch::empty_like(x);
    int blocks = x.size(0) * groups, width = x.size(1) / groups, area = x.size(2) * x.size(3);
    group_norm_kernel<<<blocks, THREADS>>>(
        x.data_ptr<float>(), weight.data_ptr<float>(), bias.data_ptr<float>(), out.data_ptr<float>(),
        groups, width, area);
    return out;
}
"""
DECLARATION = (
    "torch::Tensor normalise(torch::Tensor x, torch::Tensor weight, torch::Tensor bias, int64_t groups);"
)
extension = load_inline("group_norm", DECLARATION, CODE, functions=["normalise"])


class ModelNew(torch.nn.Module):
    def __init__(self, groups, channels):
        super().__init__()
        self.norm = torch.nn.GroupNorm(groups, channels)

    def forward(self, x):
        return extension.normalise(x, self.norm.weight, self.norm.bias, self.norm.num_groups)
