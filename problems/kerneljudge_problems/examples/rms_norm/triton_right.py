"""One program holds a whole row, so that it is read only once."""

import torch
import triton
import triton.language as tl


@triton.jit
def rms_norm_kernel(x, weight, out, width, eps, BLOCK: tl.constexpr):
    cols = tl.arange(0, BLOCK)
    index = tl.program_id(0) * width + cols
    row = tl.load(x + index, mask=cols < width, other=0.0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(row * row) / width + eps)
    row *= scale * tl.load(weight + cols, mask=cols < width).to(tl.float32)
    tl.store(out + index, row.to(tl.bfloat16), mask=cols < width)


def rms_norm(x, weight, eps):
    out, (tokens, width) = torch.empty_like(x), x.shape
    rms_norm_kernel[(tokens,)](x, weight, out, width, eps, BLOCK=triton.next_power_of_2(width), num_warps=8)
    return out
