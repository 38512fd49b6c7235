"""Flash attention, with fp32 scores and bf16 probabilities. Blocks divide the length."""

import torch
import triton
import triton.language as tl


@triton.jit
def attention(q, k, v, out, scale, LENGTH: tl.constexpr, DIM: tl.constexpr, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    head = tl.program_id(1) * LENGTH * DIM + tl.arange(0, DIM)[None, :]
    queries = tl.load(q + head + rows[:, None] * DIM)
    peak = tl.full((BLOCK,), float("-inf"), tl.float32)
    denominator = tl.zeros((BLOCK,), tl.float32)
    total = tl.zeros((BLOCK, DIM), tl.float32)
    for start in range(0, (tl.program_id(0) + 1) * BLOCK, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        keys = tl.load(k + head + columns[:, None] * DIM)
        values = tl.load(v + head + columns[:, None] * DIM)
        scores = tl.dot(queries, tl.trans(keys)) * scale
        scores = tl.where(columns[None, :] <= rows[:, None], scores, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights = tl.exp2(scores - new_peak[:, None])
        rescale = tl.exp2(peak - new_peak)
        denominator = denominator * rescale + tl.sum(weights, 1)
        total = tl.dot(weights.to(tl.bfloat16), values, total * rescale[:, None])
        peak = new_peak
    tl.store(out + head + rows[:, None] * DIM, (total / denominator[:, None]).to(tl.bfloat16))


class ModelNew(torch.nn.Module):
    def forward(self, q, k, v):
        batch, heads, length, dim = q.shape
        out = torch.empty_like(q)
        scale = dim**-0.5 * 1.4426950408889634  # Times log2(e), since the kernel uses exp2.
        attention[(length // 64, batch * heads)](q, k, v, out, scale, length, dim, BLOCK=64)
        return out
