"""Multiplies by a reciprocal, so a half-way value may round the other way, and change its byte by 1 or 16.

Each program takes 16 groups, which divides their number.
"""

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit
def encode(values, minimum, scale):
    codes = libdevice.rint((values - minimum[:, None]) * (1 / scale)[:, None])
    return tl.minimum(codes.to(tl.int32), 15)


@triton.jit
def pack(weight, out, scales, minima, GROUPS: tl.constexpr, PAIRS: tl.constexpr):
    groups = tl.program_id(0) * GROUPS + tl.arange(0, GROUPS)
    pairs = groups[:, None] * PAIRS + tl.arange(0, PAIRS)[None, :]
    even = tl.load(weight + 2 * pairs).to(tl.float32)
    odd = tl.load(weight + 2 * pairs + 1).to(tl.float32)
    minimum = tl.min(tl.minimum(even, odd), 1)
    scale = tl.maximum(tl.max(tl.maximum(even, odd), 1) - minimum, 1e-10) / 15
    tl.store(out + pairs, (encode(even, minimum, scale) | (encode(odd, minimum, scale) << 4)).to(tl.uint8))
    tl.store(scales + groups, scale.to(tl.float16))
    tl.store(minima + groups, minimum.to(tl.float16))


class ModelNew(torch.nn.Module):
    def forward(self, weight):
        rows, width = weight.shape
        out = weight.new_empty((rows, width // 2), dtype=torch.uint8)
        scales = weight.new_empty((rows, width // 128))
        minima = torch.empty_like(scales)
        pack[(scales.numel() // 16,)](weight, out, scales, minima, GROUPS=16, PAIRS=64)
        return out, scales, minima
