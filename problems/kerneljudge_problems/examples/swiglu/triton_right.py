"""The activation and the product in one pass."""

import triton
import triton.language as tl


@triton.jit
def swiglu_kernel(x, out, width, BLOCK: tl.constexpr):
    token, cols = tl.program_id(1), tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    gate = tl.load(x + 2 * token * width + cols, mask=cols < width).to(tl.float32)
    up = tl.load(x + (2 * token + 1) * width + cols, mask=cols < width).to(tl.float32)
    tl.store(out + token * width + cols, (gate * tl.sigmoid(gate) * up).to(tl.bfloat16), mask=cols < width)


def swiglu(x):
    tokens, width = len(x), x.shape[1] // 2
    out = x.new_empty((tokens, width))
    swiglu_kernel[(triton.cdiv(width, 2048), tokens)](x, out, width, BLOCK=2048)
    return out
