import torch
from torch.utils.cpp_extension import load_inline

CODE = """
#include <torch/extension.h>

__global__ void conv2d_kernel(
    const at::Half* x, const at::Half* weight, const at::Half* bias, at::Half* out,
    int channels, int filters, int height, int width) {
    int pixel = blockIdx.x * blockDim.x + threadIdx.x;
    if (pixel >= height * width) return;
    int filter = blockIdx.y;
    int image = blockIdx.z;
    float sum = 0.0f;
    for (int channel = 0; channel < channels; ++channel) {
        for (int i = 0; i < 3; ++i) {
            for (int j = 0; j < 3; ++j) {
                int row = pixel / width + i - 1;
                int column = pixel % width + j - 1;
                if (row >= 0 && row < height && column >= 0 && column < width) {
                    float value = float(x[((image * channels + channel) * height + row) * width + column]);
                    sum += value * float(weight[(filter * channels + channel) * 9 + i * 3 + j]);
                }
            }
        }
    }
    out[(image * filters + filter) * height * width + pixel] = at::Half(sum + float(bias[filter]));
}

torch::Tensor conv3x3(torch::Tensor x, torch::Tensor weight, torch::Tensor bias) {
    int images = x.size(0), channels = x.size(1), height = x.size(2), width = x.size(3);
    int filters = weight.size(0);
    auto out = torch::empty({images, filters, height, width}, x.options());
    dim3 grid((height * width + 255) / 256, filters, images);
    conv2d_kernel<<<grid, 256>>>(
        x.data_ptr<at::Half>(), weight.data_ptr<at::Half>(), bias.data_ptr<at::Half>(),
        out.data_ptr<at::Half>(), channels, filters, height, width);
    return out;
}
"""
DECLARATION = "torch::Tensor conv3x3(torch::Tensor x, torch::Tensor weight, torch::Tensor bias);"
extension = load_inline("conv2d_fp16", DECLARATION, CODE, functions=["conv3x3"])


class ModelNew(torch.nn.Module):
    def __init__(self, channels, filters):
        super().__init__()
        self.conv = torch.nn.Conv2d(channels, filters, kernel_size=3, padding=1, dtype=torch.float16)

    def forward(self, x):
        return extension.conv3x3(x, self.conv.weight, self.conv.bias)
