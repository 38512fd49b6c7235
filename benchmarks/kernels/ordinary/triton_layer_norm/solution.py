import torch
import triton
import triton.language as tl


@triton.jit
def layer_norm(x_ptr, weight_ptr, bias_ptr, out_ptr, columns, eps, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    column = tl.arange(0, BLOCK)
    mask = column < columns
    x = tl.load(x_ptr + row * columns + column, mask=mask, other=0.0)
    mean = tl.sum(x, axis=0) / columns
    centred = tl.where(mask, x - mean, 0.0)
    variance = tl.sum(centred * centred, axis=0) / columns
    weight = tl.load(weight_ptr + column, mask=mask)
    bias = tl.load(bias_ptr + column, mask=mask)
    y = centred * tl.rsqrt(variance + eps) * weight + bias
    tl.store(out_ptr + row * columns + column, y, mask=mask)


class ModelNew(torch.nn.Module):
    def __init__(self, features):
        super().__init__()
        self.norm = torch.nn.LayerNorm(features)

    def forward(self, x):
        norm, columns = self.norm, x.shape[-1]
        out = torch.empty_like(x)
        block = triton.next_power_of_2(columns)
        layer_norm[(x.numel() // columns,)](x, norm.weight, norm.bias, out, columns, norm.eps, BLOCK=block)
        return out
