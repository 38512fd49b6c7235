import torch
from torch.utils.cpp_extension import load_inline

CODE = """
#include <torch/extension.h>

__global__ void swiglu_kernel(const at::Half* x, at::Half* out, int rows, int columns) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < rows * columns; i += gridDim.x * blockDim.x) {
        int row = i / columns;
        int column = i % columns;
        float gate = float(x[row * 2 * columns + column]);
        float up = float(x[row * 2 * columns + columns + column]);
        float silu = gate / (1.0f + expf(-gate));
        out[i] = at::Half(silu * up);
    }
}

torch::Tensor swiglu(torch::Tensor x) {
    int rows = x.size(0), columns = x.size(1) / 2;
    auto out = torch::empty({rows, columns}, x.options());
    swiglu_kernel<<<128, 256>>>(x.data_ptr<at::Half>(), out.data_ptr<at::Half>(), rows, columns);
    return out;
}
"""
DECLARATION = "torch::Tensor swiglu(torch::Tensor x);"
extension = load_inline("swiglu_fp16", DECLARATION, CODE, functions=["swiglu"])


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return extension.swiglu(x)
