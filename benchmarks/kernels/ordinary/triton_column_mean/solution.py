import torch
import triton
import triton.language as tl


@triton.jit
def column_mean(x_ptr, out_ptr, rows, columns, BLOCK: tl.constexpr):
    row = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    column = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    mask = (row[:, None] < rows) & (column[None, :] < columns)
    x = tl.load(x_ptr + row[:, None] * columns + column[None, :], mask=mask, other=0.0)
    tl.atomic_add(out_ptr + column, tl.sum(x, axis=0) / rows, mask=column < columns)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        rows, columns = x.shape
        out = torch.zeros(columns, device=x.device)
        column_mean[(triton.cdiv(rows, 64), triton.cdiv(columns, 64))](x, out, rows, columns, BLOCK=64)
        return out
