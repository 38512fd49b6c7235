"""Sums exactly in int32 and scales afterwards, where the reference scales first. Tiles divide the sizes."""

import torch
import triton
import triton.language as tl


@triton.jit
def matmul(a, b, a_scales, b_scales, bias, out, N: tl.constexpr, K: tl.constexpr, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros((BLOCK, BLOCK), tl.int32)
    for start in range(0, K, BLOCK):
        inner = start + tl.arange(0, BLOCK)
        left = tl.load(a + rows[:, None] * K + inner[None, :])
        right = tl.load(b + columns[None, :] * K + inner[:, None])
        total = tl.dot(left, right, total, out_dtype=tl.int32)
    result = total.to(tl.float32) * tl.load(a_scales + rows)[:, None] * tl.load(b_scales + columns)[None, :]
    result += tl.load(bias + columns).to(tl.float32)[None, :]
    tl.store(out + rows[:, None] * N + columns[None, :], result.to(tl.float16))


class ModelNew(torch.nn.Module):
    def forward(self, a, b, a_scales, b_scales, bias):
        (m, k), n = a.shape, b.shape[0]
        out = bias.new_empty((m, n))
        matmul[(m // 128, n // 128)](a, b, a_scales, b_scales, bias, out, n, k, BLOCK=128, num_warps=8)
        return out
