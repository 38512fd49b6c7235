import torch
from torch.utils.cpp_extension import load_inline

CODE = """
#include <torch/extension.h>

constexpr int THREADS = 256;
constexpr int WARPS = THREADS / 32;

__global__ void huber_kernel(const float* x, const float* target, float* out, int n) {
    __shared__ float partial[WARPS];
    float sum = 0.0f;
    for (int i = blockIdx.x * THREADS + threadIdx.x; i < n; i += gridDim.x * THREADS) {
        float distance = fabsf(x[i] - target[i]);
        sum += distance < 1.0f ? 0.5f * distance * distance : distance - 0.5f;
    }
    for (int offset = 16; offset > 0; offset /= 2) sum += __shfl_down_sync(0xffffffff, sum, offset);
    if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = sum;
    __syncthreads();
    if (threadIdx.x == 0) {
        float total = 0.0f;
        for (int warp = 0; warp < WARPS; ++warp) total += partial[warp];
        atomicAdd(out, total / n);
    }
}

torch::Tensor mean_huber_loss(torch::Tensor x, torch::Tensor target) {
    auto out = torch::zeros({1}, x.options());
    int n = x.numel();
    huber_kernel<<<160, THREADS>>>(x.data_ptr<float>(), target.data_ptr<float>(), out.data_ptr<float>(), n);
    return out;
}
"""
DECLARATION = "torch::Tensor mean_huber_loss(torch::Tensor x, torch::Tensor target);"
extension = load_inline("huber_loss", DECLARATION, CODE, functions=["mean_huber_loss"])


class ModelNew(torch.nn.Module):
    def forward(self, x, target):
        return extension.mean_huber_loss(x, target).squeeze(0)
