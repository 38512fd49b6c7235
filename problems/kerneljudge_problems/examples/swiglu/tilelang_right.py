"""A TileLang kernel, which is compiled once for each shape."""

import tilelang
import tilelang.language as T

BLOCK = 256


@tilelang.jit
def kernel_for(tokens, width):
    @T.prim_func
    def swiglu_tile(x: T.Tensor((tokens, 2 * width), "bfloat16"), out: T.Tensor((tokens, width), "bfloat16")):
        with T.Kernel(T.ceildiv(width, BLOCK), tokens, threads=BLOCK) as (block, token):
            for lane in T.Parallel(BLOCK):
                column = block * BLOCK + lane
                if column < width:
                    gate, up = (
                        T.cast(x[token, column], "float32"),
                        T.cast(x[token, width + column], "float32"),
                    )
                    out[token, column] = gate / (1 + T.exp(-gate)) * up

    return swiglu_tile


def swiglu(x):
    tokens, width = len(x), x.shape[1] // 2
    out = x.new_empty((tokens, width))
    kernel_for(tokens, width)(x, out)
    return out
