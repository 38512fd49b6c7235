import torch
import triton
import triton.language as tl


@triton.jit
def attention(q_ptr, k_ptr, v_ptr, out_ptr, length, scale, DIM: tl.constexpr, BLOCK: tl.constexpr):
    base = tl.program_id(0) * length * DIM
    query = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[:, None]
    d = tl.arange(0, DIM)[None, :]
    q = tl.load(q_ptr + base + query * DIM + d, mask=query < length, other=0.0)
    largest = tl.full((BLOCK,), -float("inf"), tl.float32)
    total = tl.zeros((BLOCK,), dtype=tl.float32)
    acc = tl.zeros((BLOCK, DIM), dtype=tl.float32)
    for start in range(0, length, BLOCK):
        key = start + tl.arange(0, BLOCK)
        k = tl.load(k_ptr + base + key[:, None] * DIM + d, mask=key[:, None] < length, other=0.0)
        v = tl.load(v_ptr + base + key[:, None] * DIM + d, mask=key[:, None] < length, other=0.0)
        scores = tl.dot(q, tl.trans(k)) * scale
        scores = tl.where(key[None, :] < length, scores, -float("inf"))
        new_largest = tl.maximum(largest, tl.max(scores, axis=1))
        weights = tl.exp(scores - new_largest[:, None])
        correction = tl.exp(largest - new_largest)
        total = total * correction + tl.sum(weights, axis=1)
        acc = acc * correction[:, None] + tl.dot(weights.to(tl.float16), v)
        largest = new_largest
    out = acc / total[:, None]
    tl.store(out_ptr + base + query * DIM + d, out.to(tl.float16), mask=query < length)


class ModelNew(torch.nn.Module):
    def forward(self, q, k, v):
        batches, heads, length, dim = q.shape
        out = torch.empty_like(q)
        grid = (batches * heads, triton.cdiv(length, 64))
        attention[grid](q, k, v, out, length, dim**-0.5, DIM=dim, BLOCK=64)
        return out
