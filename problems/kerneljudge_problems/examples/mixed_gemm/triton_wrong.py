"""Wrong on purpose: it applies ReLU where the problem asks for GELU."""

import torch
import triton
import triton.language as tl


@triton.jit
def linear_gelu_kernel(x, w, bias, out, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    cols = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    acc = tl.zeros((BM, BN), dtype=tl.float32)
    for start in range(0, K, BK):
        k = start + tl.arange(0, BK)
        a = tl.load(x + rows * K + k[None, :], mask=(rows < M) & (k[None, :] < K), other=0.0)
        b = tl.load(w + k[:, None] * N + cols, mask=(k[:, None] < K) & (cols < N), other=0.0)
        acc = tl.dot(a, b, acc)
    acc += tl.load(bias + cols, mask=cols < N, other=0.0)
    acc = tl.maximum(acc, 0.0)
    tl.store(out + rows * N + cols, acc.to(tl.float16), mask=(rows < M) & (cols < N))


def linear_gelu(X, W, B):
    (M, K), N = X.shape, W.shape[1]
    out = torch.empty((M, N), dtype=torch.float16, device=X.device)
    grid = (triton.cdiv(M, 128), triton.cdiv(N, 128))
    linear_gelu_kernel[grid](X, W, B, out, M, N, K, BM=128, BN=128, BK=64, num_warps=8, num_stages=4)
    return out
