import torch
import triton
import triton.language as tl


@triton.jit
def rms_norm(x_ptr, weight_ptr, out_ptr, columns, eps, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    column = tl.arange(0, BLOCK)
    mask = column < columns
    x = tl.load(x_ptr + row * columns + column, mask=mask, other=0.0).to(tl.float32)
    weight = tl.load(weight_ptr + column, mask=mask).to(tl.float32)
    mean_square = tl.sum(x * x, axis=0) / columns
    y = x / tl.sqrt(mean_square + eps) * weight
    tl.store(out_ptr + row * columns + column, y.to(tl.bfloat16), mask=mask)


class ModelNew(torch.nn.Module):
    def __init__(self, features):
        super().__init__()
        self.norm = torch.nn.RMSNorm(features, eps=1e-5, dtype=torch.bfloat16)

    def forward(self, x):
        rows, columns = x.shape
        out = torch.empty_like(x)
        block = triton.next_power_of_2(columns)
        rms_norm[(rows,)](x, self.norm.weight, out, columns, self.norm.eps, BLOCK=block)
        return out
