"""Splits K among programs, whose sums are added by fp32 atomics in any order. Tiles divide M and N."""

import torch
import triton
import triton.language as tl


@triton.jit
def matmul(a, b, out, N: tl.constexpr, K: tl.constexpr, SPLITS: tl.constexpr, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(0, K, SPLITS * BLOCK):
        inner = start + tl.program_id(2) * BLOCK + tl.arange(0, BLOCK)
        inside = inner < K
        left = tl.load(a + rows[:, None] * K + inner[None, :], mask=inside[None, :], other=0.0)
        right = tl.load(b + inner[:, None] * N + columns[None, :], mask=inside[:, None], other=0.0)
        total = tl.dot(left, right, total)
    tl.atomic_add(out + rows[:, None] * N + columns[None, :], total, sem="relaxed")


class ModelNew(torch.nn.Module):
    def forward(self, a, b):
        (m, k), n = a.shape, b.shape[1]
        out = a.new_zeros((m, n), dtype=torch.float32)
        matmul[(m // 64, n // 64, 8)](a, b, out, n, k, SPLITS=8, BLOCK=64)
        return out.to(a.dtype)
