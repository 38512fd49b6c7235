"""Wrong on purpose: its loop stops one step short of K."""

from torch.utils.cpp_extension import load_inline

CUDA = r"""
#include <c10/cuda/CUDAStream.h>
#include <cuda_fp16.h>
#include <mma.h>

namespace wmma = nvcuda::wmma;

__global__ void linear_gelu_kernel(const half* x, const half* w, const float* bias, half* out, int N, int K) {
    __shared__ __align__(32) float tiles[4][32][32];
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const int row = blockIdx.y * 64 + warp / 2 * 32, col = blockIdx.x * 64 + warp % 2 * 32;

    wmma::fragment<wmma::accumulator, 16, 16, 16, float> acc[2][2];
    for (int i = 0; i < 4; ++i) wmma::fill_fragment(acc[i / 2][i % 2], 0.0f);
    for (int k = 0; k < K - 16; k += 16) {
        wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> a[2];
        wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::row_major> b[2];
        for (int i = 0; i < 2; ++i) {
            wmma::load_matrix_sync(a[i], x + (row + 16 * i) * K + k, K);
            wmma::load_matrix_sync(b[i], w + k * N + col + 16 * i, N);
        }
        for (int i = 0; i < 4; ++i) wmma::mma_sync(acc[i / 2][i % 2], a[i / 2], b[i % 2], acc[i / 2][i % 2]);
    }
    for (int i = 0; i < 4; ++i) {
        float* corner = &tiles[warp][i / 2 * 16][i % 2 * 16];
        wmma::store_matrix_sync(corner, acc[i / 2][i % 2], 32, wmma::mem_row_major);
    }
    __syncwarp();
    for (int i = 0; i < 32; ++i) {
        const float v = tiles[warp][i][lane] + bias[col + lane];
        out[(row + i) * N + col + lane] = __float2half(0.5f * v * (1.0f + erff(v * 0.70710678f)));
    }
}

torch::Tensor linear_gelu(torch::Tensor x, torch::Tensor w, torch::Tensor bias) {
    const int M = x.size(0), K = x.size(1), N = w.size(1);
    TORCH_CHECK(M % 64 == 0 && N % 64 == 0 && K % 16 == 0, "the sizes must be whole tiles");
    auto out = torch::empty({M, N}, x.options());
    linear_gelu_kernel<<<dim3(N / 64, M / 64), 128, 0, c10::cuda::getCurrentCUDAStream()>>>(
        static_cast<const half*>(x.data_ptr()), static_cast<const half*>(w.data_ptr()),
        bias.data_ptr<float>(), static_cast<half*>(out.data_ptr()), N, K);
    return out;
}
"""

extension = load_inline(
    name="linear_gelu",
    cpp_sources="torch::Tensor linear_gelu(torch::Tensor x, torch::Tensor w, torch::Tensor bias);",
    cuda_sources=CUDA,
    functions=["linear_gelu"],
    extra_cuda_cflags=["-O3"],
)


def linear_gelu(X, W, B):
    return extension.linear_gelu(X, W, B)
