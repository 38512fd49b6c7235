"""A kernel in Gluon, which is Triton with explicit layouts."""

import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl


@gluon.jit
def swiglu_kernel(x, out, width, BLOCK: gl.constexpr):
    layout: gl.constexpr = gl.BlockedLayout([8], [32], [4], [0])
    token, cols = gl.program_id(1), gl.program_id(0) * BLOCK + gl.arange(0, BLOCK, layout=layout)
    gate = gl.load(x + 2 * token * width + cols, mask=cols < width).to(gl.float32)
    up = gl.load(x + (2 * token + 1) * width + cols, mask=cols < width).to(gl.float32)
    gl.store(out + token * width + cols, (gate / (1 + gl.exp(-gate)) * up).to(gl.bfloat16), mask=cols < width)


def swiglu(x):
    tokens, width = len(x), x.shape[1] // 2
    out = x.new_empty((tokens, width))
    swiglu_kernel[(triton.cdiv(width, 1024), tokens)](x, out, width, BLOCK=1024)
    return out
