"""A tile of queries walks over the keys up to its diagonal with a running softmax, and stores no scores."""

import torch
import triton
import triton.language as tl


@triton.jit
def attention_kernel(q, k, v, out, length, scale, DIM: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    tile = tl.num_programs(0) - 1 - tl.program_id(0)  # The longest first.
    rows = tile * BM + tl.arange(0, BM)[:, None]
    dims = tl.program_id(1) * length * DIM + tl.arange(0, DIM)[None, :]
    queries = tl.load(q + rows * DIM + dims, mask=rows < length, other=0.0)
    highest = tl.full((BM,), -float("inf"), dtype=tl.float32)
    total = tl.zeros((BM,), dtype=tl.float32)
    acc = tl.zeros((BM, DIM), dtype=tl.float32)
    for start in range(0, (tile + 1) * BM, BN):
        seen = start + tl.arange(0, BN)
        keys = tl.load(k + seen[:, None] * DIM + dims, mask=seen[:, None] < length, other=0.0)
        scores = tl.where(seen[None, :] <= rows, tl.dot(queries, tl.trans(keys)) * scale, -float("inf"))
        higher = tl.maximum(highest, tl.max(scores, 1))
        weights, fading = tl.exp2(scores - higher[:, None]), tl.exp2(highest - higher)
        values = tl.load(v + seen[:, None] * DIM + dims, mask=seen[:, None] < length, other=0.0)
        acc = tl.dot(weights.to(tl.float16), values, acc * fading[:, None])
        highest, total = higher, total * fading + tl.sum(weights, 1)
    tl.store(out + rows * DIM + dims, (acc / total[:, None]).to(tl.float16), mask=rows < length)


def causal_attention(q, k, v):
    out, (batch, heads, length, dim) = torch.empty_like(q), q.shape
    scale = 1.4426950408889634 / dim**0.5  # With log2(e), for exp2.
    grid = (triton.cdiv(length, 64), batch * heads)
    attention_kernel[grid](q, k, v, out, length, scale, DIM=dim, BM=64, BN=64, num_warps=4, num_stages=3)
    return out
