"""Flash attention with fp16 probabilities. A group's heads count as more rows. Blocks divide the lengths."""

import torch
import triton
import triton.language as tl


@triton.jit
def attention(
    q, k, v, out, scale, ROWS: tl.constexpr, KEYS: tl.constexpr, DIM: tl.constexpr, BLOCK: tl.constexpr
):
    group = tl.program_id(1)
    rows = group * ROWS + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    dims = tl.arange(0, DIM)[None, :]
    queries = tl.load(q + rows[:, None] * DIM + dims)
    peak = tl.full((BLOCK,), float("-inf"), tl.float32)
    denominator = tl.zeros((BLOCK,), tl.float32)
    total = tl.zeros((BLOCK, DIM), tl.float32)
    for start in range(0, KEYS, BLOCK):
        columns = group * KEYS + start + tl.arange(0, BLOCK)
        keys = tl.load(k + columns[:, None] * DIM + dims)
        values = tl.load(v + columns[:, None] * DIM + dims)
        scores = tl.dot(queries, tl.trans(keys)) * scale
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights = tl.exp2(scores - new_peak[:, None])
        rescale = tl.exp2(peak - new_peak)
        denominator = denominator * rescale + tl.sum(weights, 1)
        total = tl.dot(weights.to(tl.float16), values, total * rescale[:, None])
        peak = new_peak
    tl.store(out + rows[:, None] * DIM + dims, (total / denominator[:, None]).to(tl.float16))


class ModelNew(torch.nn.Module):
    def forward(self, q, k, v):
        batch, kv_heads, keys, dim = k.shape
        rows = q.shape[1] // kv_heads * q.shape[2]
        out = torch.empty_like(q)
        scale = dim**-0.5 * 1.4426950408889634  # Times log2(e), since the kernel uses exp2.
        attention[(rows // 64, batch * kv_heads)](q, k, v, out, scale, rows, keys, dim, BLOCK=64)
        return out
