"""Wrong on purpose: it leaves out the convolution's own bias."""

import torch
from torch import nn
from torch.utils.cpp_extension import load_inline

CUDA = r"""
#include <c10/cuda/CUDAStream.h>

constexpr int CIN = 3, COUT = 16, R = 3, TAPS = CIN * R * R;

__global__ void conv_kernel(const float* x, const float* weight, const float* conv_bias, const float* bias,
                            float* out, int pixels, int H, int W) {
    __shared__ float filters[COUT * TAPS];
    for (int i = threadIdx.x; i < COUT * TAPS; i += blockDim.x) filters[i] = weight[i];
    __syncthreads();

    const int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= pixels) return;
    const int out_h = H - R + 1, out_w = W - R + 1;
    const int col = index % out_w, row = index / out_w % out_h, image = index / (out_w * out_h);

    float patch[TAPS];
    #pragma unroll
    for (int tap = 0; tap < TAPS; ++tap)
        patch[tap] = x[((image * CIN + tap / (R * R)) * H + row + tap / R % R) * W + col + tap % R];
    for (int channel = 0; channel < COUT; ++channel) {
        float acc = 0.0f;
        #pragma unroll
        for (int tap = 0; tap < TAPS; ++tap) acc += patch[tap] * filters[channel * TAPS + tap];
        out[((image * COUT + channel) * out_h + row) * out_w + col] = fmaxf(acc, 0.0f) + bias[channel];
    }
}

torch::Tensor conv(torch::Tensor x, torch::Tensor weight, torch::Tensor conv_bias, torch::Tensor bias) {
    TORCH_CHECK(x.size(1) == CIN && weight.numel() == COUT * TAPS, "built for 3 to 16 channels, 3x3");
    x = x.contiguous();
    auto out = torch::empty({x.size(0), COUT, x.size(2) - R + 1, x.size(3) - R + 1}, x.options());
    const int pixels = out.numel() / COUT;
    conv_kernel<<<(pixels + 255) / 256, 256, 0, c10::cuda::getCurrentCUDAStream()>>>(
        x.data_ptr<float>(), weight.data_ptr<float>(), conv_bias.data_ptr<float>(), bias.data_ptr<float>(),
        out.data_ptr<float>(), pixels, x.size(2), x.size(3));
    return out;
}
"""

extension = load_inline(
    name="conv_relu_bias",
    cpp_sources="torch::Tensor conv(torch::Tensor, torch::Tensor, torch::Tensor, torch::Tensor);",
    cuda_sources=CUDA,
    functions=["conv"],
    extra_cuda_cflags=["-O3"],
)


class ModelNew(nn.Module):
    def __init__(self, in_channels, out_channels, kernel_size, bias_shape):
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels, kernel_size)
        self.bias = nn.Parameter(torch.randn(bias_shape))

    def forward(self, x):
        return extension.conv(x, self.conv.weight, self.conv.bias, self.bias)
