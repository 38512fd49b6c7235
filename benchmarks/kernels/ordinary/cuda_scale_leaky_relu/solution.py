import torch
from torch.utils.cpp_extension import load_inline

CODE = """
#include <torch/extension.h>

__global__ void scale_kernel(const float* x, const float* scale, float* out, int n, int channels, int area) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    int channel = (i / area) % channels;
    float y = x[i] * scale[channel];
    out[i] = fmaxf(y, 0.0f) + 0.01f * fminf(y, 0.0f);
}

torch::Tensor scale_leaky_relu(torch::Tensor x, torch::Tensor scale) {
    auto out = torch::empty_like(x);
    int n = x.numel(), channels = x.size(1), area = x.size(2) * x.size(3);
    scale_kernel<<<(n + 255) / 256, 256>>>(
        x.data_ptr<float>(), scale.data_ptr<float>(), out.data_ptr<float>(), n, channels, area);
    return out;
}
"""
DECLARATION = "torch::Tensor scale_leaky_relu(torch::Tensor x, torch::Tensor scale);"
extension = load_inline("scale_leaky_relu", DECLARATION, CODE, functions=["scale_leaky_relu"])


class ModelNew(torch.nn.Module):
    def forward(self, x, scale):
        return extension.scale_leaky_relu(x, scale)
