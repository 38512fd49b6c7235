"""Two passes over each row: one for its maximum and sum together, and one to write it."""

import torch
import triton
import triton.language as tl


@triton.jit
def softmax_kernel(x, out, cols, BLOCK: tl.constexpr):
    first = tl.program_id(0) * cols
    highest, total = -3e38, 0.0  # Not -inf, or a block of nothing else would give NaN.
    for start in range(0, cols, BLOCK):
        index = start + tl.arange(0, BLOCK)
        block = tl.load(x + first + index, mask=index < cols).to(tl.float32)
        block = tl.where(index < cols, block, -float("inf"))
        higher = tl.maximum(highest, tl.max(block))
        total = total * tl.exp(highest - higher) + tl.sum(tl.exp(block - higher))
        highest = higher
    for start in range(0, cols, BLOCK):
        index = start + tl.arange(0, BLOCK)
        block = tl.load(x + first + index, mask=index < cols).to(tl.float32)
        tl.store(out + first + index, (tl.exp(block - highest) / total).to(tl.bfloat16), mask=index < cols)


def softmax(x):
    out, (rows, cols) = torch.empty_like(x), x.shape
    softmax_kernel[(rows,)](x, out, cols, BLOCK=min(triton.next_power_of_2(cols), 8192), num_warps=8)
    return out
