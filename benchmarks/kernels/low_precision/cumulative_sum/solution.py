"""Scans each block in fp32, and carries the sum to the next. Blocks divide the length."""

import torch
import triton
import triton.language as tl


@triton.jit
def cumulative_sum(x, out, LENGTH: tl.constexpr, BLOCK: tl.constexpr):
    carry = 0.0
    for start in range(0, LENGTH, BLOCK):
        offsets = tl.program_id(0) * LENGTH + start + tl.arange(0, BLOCK)
        values = tl.load(x + offsets).to(tl.float32)
        tl.store(out + offsets, (carry + tl.cumsum(values, 0)).to(tl.bfloat16))
        carry += tl.sum(values, 0)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        rows, length = x.shape
        out = torch.empty_like(x)
        cumulative_sum[(rows,)](x, out, length, BLOCK=1024)
        return out
