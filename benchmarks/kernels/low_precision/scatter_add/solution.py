"""Adds with fp32 atomics, and rounds once at the end. The width is a power of two."""

import torch
import triton
import triton.language as tl


@triton.jit
def scatter_add(x, index, out, row_count, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    columns = tl.arange(0, WIDTH)[None, :]
    inside = rows < row_count
    targets = tl.load(index + rows, mask=inside, other=0)
    values = tl.load(x + rows[:, None] * WIDTH + columns, mask=inside[:, None], other=0.0).to(tl.float32)
    tl.atomic_add(out + targets[:, None] * WIDTH + columns, values, mask=inside[:, None], sem="relaxed")


class ModelNew(torch.nn.Module):
    def __init__(self, segments):
        super().__init__()
        self.segments = segments

    def forward(self, x, index):
        rows, width = x.shape
        out = x.new_zeros((self.segments, width), dtype=torch.float32)
        scatter_add[(triton.cdiv(rows, 32),)](x, index, out, rows, width, BLOCK=32)
        return out.to(x.dtype)
