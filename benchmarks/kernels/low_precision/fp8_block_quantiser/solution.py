"""Multiplies by a reciprocal, so a value half-way between fp8 numbers may round the other way.

Each program takes 16 blocks, which divides their number.
"""

import torch
import triton
import triton.language as tl


@triton.jit
def quantise(x, out, scales, BLOCKS: tl.constexpr, BLOCK: tl.constexpr):
    blocks = tl.program_id(0) * BLOCKS + tl.arange(0, BLOCKS)
    offsets = blocks[:, None] * BLOCK + tl.arange(0, BLOCK)[None, :]
    values = tl.load(x + offsets).to(tl.float32)
    scale = tl.maximum(tl.max(tl.abs(values), 1), 1e-10) / 448
    scaled = tl.minimum(tl.maximum(values * (1 / scale)[:, None], -448.0), 448.0)
    tl.store(out + offsets, scaled.to(tl.float8e4nv))
    tl.store(scales + blocks, scale)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        rows, width = x.shape
        out = torch.empty_like(x, dtype=torch.float8_e4m3fn)
        scales = x.new_empty((rows, width // 128), dtype=torch.float32)
        quantise[(scales.numel() // 16,)](x, out, scales, BLOCKS=16, BLOCK=128)
        return out, scales
