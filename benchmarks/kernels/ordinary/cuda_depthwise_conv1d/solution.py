import torch
from torch.utils.cpp_extension import load_inline

CODE = """
#include <torch/extension.h>

constexpr int THREADS = 256;
constexpr int TAPS = 7;
constexpr int PADDING = 3;

__global__ void conv1d_kernel(
    const float* x, const float* weight, const float* bias, float* out, int channels, int length) {
    __shared__ float window[THREADS + 2 * PADDING];
    int row = blockIdx.y;
    int channel = row % channels;
    int start = blockIdx.x * THREADS;
    int t = threadIdx.x;
    for (int i = t; i < THREADS + 2 * PADDING; i += THREADS) {
        int source = start + i - PADDING;
        window[i] = (source >= 0 && source < length) ? x[row * length + source] : 0.0f;
    }
    __syncthreads();
    float sum = 0.0f;
    for (int tap = 0; tap < TAPS; ++tap) sum += window[t + tap] * weight[channel * TAPS + tap];
    if (start + t < length) out[row * length + start + t] = sum + bias[channel];
}

torch::Tensor depthwise_conv1d(torch::Tensor x, torch::Tensor weight, torch::Tensor bias) {
    auto out = torch::empty_like(x);
    int batches = x.size(0), channels = x.size(1), length = x.size(2);
    dim3 grid((length + THREADS - 1) / THREADS, batches * channels);
    conv1d_kernel<<<grid, THREADS>>>(
        x.data_ptr<float>(), weight.data_ptr<float>(), bias.data_ptr<float>(), out.data_ptr<float>(),
        channels, length);
    return out;
}
"""
DECLARATION = "torch::Tensor depthwise_conv1d(torch::Tensor x, torch::Tensor weight, torch::Tensor bias);"
extension = load_inline("depthwise_conv1d", DECLARATION, CODE, functions=["depthwise_conv1d"])


class ModelNew(torch.nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.conv = torch.nn.Conv1d(channels, channels, kernel_size=7, padding=3, groups=channels)

    def forward(self, x):
        return extension.depthwise_conv1d(x, self.conv.weight, self.conv.bias)
