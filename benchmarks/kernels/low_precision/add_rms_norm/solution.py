"""Normalises the fp32 sum and rounds once, where the reference rounds three times."""

import torch
import triton
import triton.language as tl


@triton.jit
def add_rms_norm(x, residual, weight, out, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    inside = columns < WIDTH
    offsets = tl.program_id(0) * WIDTH + columns
    hidden = tl.load(x + offsets, mask=inside, other=0.0).to(tl.float32)
    hidden += tl.load(residual + offsets, mask=inside, other=0.0).to(tl.float32)
    tl.store(residual + offsets, hidden.to(tl.bfloat16), mask=inside)
    hidden *= tl.rsqrt(tl.sum(hidden * hidden, 0) / WIDTH + 1e-6)
    hidden *= tl.load(weight + columns, mask=inside, other=0.0).to(tl.float32)
    tl.store(out + offsets, hidden.to(tl.bfloat16), mask=inside)


class ModelNew(torch.nn.Module):
    def forward(self, x, residual, weight):
        rows, width = x.shape
        out = torch.empty_like(x)
        add_rms_norm[(rows,)](x, residual, weight, out, width, triton.next_power_of_2(width), num_warps=8)
        return out
