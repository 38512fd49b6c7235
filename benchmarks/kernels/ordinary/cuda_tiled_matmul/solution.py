import torch
from torch.utils.cpp_extension import load_inline

CODE = """
#include <torch/extension.h>

constexpr int TILE = 16;

__global__ void matmul_kernel(const float* a, const float* b, float* out, int M, int N, int K) {
    __shared__ float a_tile[TILE][TILE];
    __shared__ float b_tile[TILE][TILE];
    int tx = threadIdx.x;
    int ty = threadIdx.y;
    int row = blockIdx.y * TILE + ty;
    int column = blockIdx.x * TILE + tx;
    float sum = 0.0f;
    for (int start = 0; start < K; start += TILE) {
        a_tile[ty][tx] = (row < M && start + tx < K) ? a[row * K + start + tx] : 0.0f;
        b_tile[ty][tx] = (start + ty < K && column < N) ? b[(start + ty) * N + column] : 0.0f;
        __syncthreads();
        for (int k = 0; k < TILE; ++k) sum += a_tile[ty][k] * b_tile[k][tx];
        __syncthreads();
    }
    if (row < M && column < N) out[row * N + column] = sum;
}

torch::Tensor tiled_matmul(torch::Tensor a, torch::Tensor b) {
    int M = a.size(0), K = a.size(1), N = b.size(1);
    auto out = torch::empty({M, N}, a.options());
    dim3 grid((N + TILE - 1) / TILE, (M + TILE - 1) / TILE), block(TILE, TILE);
    matmul_kernel<<<grid, block>>>(a.data_ptr<float>(), b.data_ptr<float>(), out.data_ptr<float>(), M, N, K);
    return out;
}
"""
DECLARATION = "torch::Tensor tiled_matmul(torch::Tensor a, torch::Tensor b);"
extension = load_inline("tiled_matmul", DECLARATION, CODE, functions=["tiled_matmul"])


class ModelNew(torch.nn.Module):
    def forward(self, a, b):
        return extension.tiled_matmul(a, b)
