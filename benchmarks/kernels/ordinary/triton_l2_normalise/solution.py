import torch
import triton
import triton.language as tl


@triton.jit
def l2_normalise(x_ptr, out_ptr, columns, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    squares = tl.zeros((BLOCK,), dtype=tl.float32)
    for start in range(0, columns, BLOCK):
        column = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + row * columns + column, mask=column < columns, other=0.0)
        squares += x * x
    norm = tl.maximum(tl.sqrt(tl.sum(squares, axis=0)), 1e-12)
    for start in range(0, columns, BLOCK):
        column = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + row * columns + column, mask=column < columns)
        tl.store(out_ptr + row * columns + column, x / norm, mask=column < columns)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        rows, columns = x.shape
        out = torch.empty_like(x)
        l2_normalise[(rows,)](x, out, columns, BLOCK=1024)
        return out
