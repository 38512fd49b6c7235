import torch
from torch.utils.cpp_extension import load_inline

CODE = """
#include <torch/extension.h>

constexpr int TILE = 32;
constexpr int ROWS_AT_ONCE = 8;

__global__ void transpose_kernel(const float* x, float* out, int rows, int columns) {
    __shared__ float tile[TILE][TILE + 1];
    int top = blockIdx.y * TILE;
    int left = blockIdx.x * TILE;
    int tx = threadIdx.x;
    for (int i = threadIdx.y; i < TILE; i += ROWS_AT_ONCE) {
        if (top + i < rows && left + tx < columns) tile[i][tx] = x[(top + i) * columns + left + tx];
    }
    __syncthreads();
    for (int i = threadIdx.y; i < TILE; i += ROWS_AT_ONCE) {
        if (left + i < columns && top + tx < rows) out[(left + i) * rows + top + tx] = tile[tx][i];
    }
}

torch::Tensor tiled_transpose(torch::Tensor x) {
    int rows = x.size(0), columns = x.size(1);
    auto out = torch::empty({columns, rows}, x.options());
    dim3 grid((columns + TILE - 1) / TILE, (rows + TILE - 1) / TILE), block(TILE, ROWS_AT_ONCE);
    transpose_kernel<<<grid, block>>>(x.data_ptr<float>(), out.data_ptr<float>(), rows, columns);
    return out;
}
"""
DECLARATION = "torch::Tensor tiled_transpose(torch::Tensor x);"
extension = load_inline("transpose", DECLARATION, CODE, functions=["tiled_transpose"])


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return extension.tiled_transpose(x)
