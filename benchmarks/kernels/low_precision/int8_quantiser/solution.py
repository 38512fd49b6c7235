"""Multiplies by a reciprocal, so a value half-way between integers may round the other way.

The width is a power of two.
"""

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit
def quantise(x, out, scales, WIDTH: tl.constexpr):
    offsets = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    values = tl.load(x + offsets).to(tl.float32)
    peak = tl.maximum(tl.max(tl.abs(values), 0), 1e-10)
    tl.store(out + offsets, libdevice.rint(values * (127 / peak)).to(tl.int8))
    tl.store(scales + tl.program_id(0), peak / 127)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        rows, width = x.shape
        out = torch.empty_like(x, dtype=torch.int8)
        scales = x.new_empty((rows, 1), dtype=torch.float32)
        quantise[(rows,)](x, out, scales, width, num_warps=8)
        return out, scales
