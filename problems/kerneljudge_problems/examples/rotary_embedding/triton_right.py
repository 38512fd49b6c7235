"""One program rotates all of a token's heads, with its angles loaded once."""

import torch
import triton
import triton.language as tl


@triton.jit
def rotate(x, out, cos, sin, heads, half, HEADS: tl.constexpr, HALF: tl.constexpr):
    head, pair = tl.arange(0, HEADS)[:, None], tl.arange(0, HALF)[None, :]
    index, inside = (tl.program_id(0) * heads + head) * 2 * half + pair, (head < heads) & (pair < half)
    low = tl.load(x + index, mask=inside).to(tl.float32)
    high = tl.load(x + index + half, mask=inside).to(tl.float32)
    tl.store(out + index, (low * cos - high * sin).to(tl.bfloat16), mask=inside)
    tl.store(out + index + half, (high * cos + low * sin).to(tl.bfloat16), mask=inside)


@triton.jit
def rotary_kernel(
    q, k, q_out, k_out, cos, sin, q_heads, k_heads, half, Q: tl.constexpr, K: tl.constexpr, HALF: tl.constexpr
):
    pair = tl.arange(0, HALF)[None, :]
    cosines = tl.load(cos + tl.program_id(0) * half + pair, mask=pair < half)
    sines = tl.load(sin + tl.program_id(0) * half + pair, mask=pair < half)
    rotate(q, q_out, cosines, sines, q_heads, half, Q, HALF)
    rotate(k, k_out, cosines, sines, k_heads, half, K, HALF)


def rotary_embedding(q, k, cos, sin):
    outputs, sizes = (torch.empty_like(q), torch.empty_like(k)), (q.shape[1], k.shape[1], cos.shape[1])
    rotary_kernel[(len(q),)](q, k, *outputs, cos, sin, *sizes, *map(triton.next_power_of_2, sizes))
    return outputs
