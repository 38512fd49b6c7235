"""A kernel in CuTe DSL, which is compiled once for all shapes."""

import functools

import cutlass
from cutlass import cute
from cutlass.cute.runtime import make_ptr

BLOCK = 256


@cute.kernel
def swiglu_kernel(x: cute.Tensor, out: cute.Tensor, width: cutlass.Int32):
    lane, _, _ = cute.arch.thread_idx()
    block, token, _ = cute.arch.block_idx()
    column = block * BLOCK + lane
    if column < width:
        gate, up = x[token, column].to(cutlass.Float32), x[token, width + column].to(cutlass.Float32)
        out[token, column] = (gate / (1.0 + cute.math.exp(-gate)) * up).to(cutlass.BFloat16)


@cute.jit
def launch(x: cute.Pointer, out: cute.Pointer, tokens: cutlass.Int32, width: cutlass.Int32):
    inputs = cute.make_tensor(x, cute.make_layout((tokens, 2 * width), stride=(2 * width, 1)))
    outputs = cute.make_tensor(out, cute.make_layout((tokens, width), stride=(width, 1)))
    grid = ((width + BLOCK - 1) // BLOCK, tokens, 1)
    swiglu_kernel(inputs, outputs, width).launch(grid=grid, block=(BLOCK, 1, 1))


def pointer(address):
    return make_ptr(cutlass.BFloat16, address, cute.AddressSpace.gmem, assumed_align=2)


@functools.cache
def compiled():
    return cute.compile(launch, pointer(0), pointer(0), 1, 1)


def swiglu(x):
    tokens, width = len(x), x.shape[1] // 2
    out = x.new_empty((tokens, width))
    compiled()(pointer(x.data_ptr()), pointer(out.data_ptr()), tokens, width)
    return out
