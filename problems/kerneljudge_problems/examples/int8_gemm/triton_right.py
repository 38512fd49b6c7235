"""A product on the integer tensor cores, with both scales fused into its last step."""

import torch
import triton
import triton.language as tl


@triton.jit
def int8_gemm_kernel(a, w, a_scale, w_scale, out, M, N, K, TILE: tl.constexpr):
    tokens = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    channels = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    sums = tl.zeros((TILE, TILE), dtype=tl.int32)
    for start in range(0, K, TILE):
        k = start + tl.arange(0, TILE)
        activations = tl.load(a + tokens * K + k[None, :], mask=(tokens < M) & (k[None, :] < K), other=0)
        weights = tl.load(w + channels * K + k[:, None], mask=(channels < N) & (k[:, None] < K), other=0)
        sums = tl.dot(activations, weights, sums, out_dtype=tl.int32)
    scaled = (
        sums * tl.load(a_scale + tokens, mask=tokens < M) * tl.load(w_scale + channels, mask=channels < N)
    )
    tl.store(out + tokens * N + channels, scaled.to(tl.bfloat16), mask=(tokens < M) & (channels < N))


def int8_gemm(A, W, a_scale, w_scale):
    (M, K), N = A.shape, len(W)
    out = torch.empty((M, N), dtype=torch.bfloat16, device=A.device)
    grid = (triton.cdiv(M, 128), triton.cdiv(N, 128))
    int8_gemm_kernel[grid](A, W, a_scale, w_scale, out, M, N, K, TILE=128, num_warps=8, num_stages=3)
    return out
