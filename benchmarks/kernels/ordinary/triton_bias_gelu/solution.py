import torch
import triton
import triton.language as tl


@triton.jit
def bias_gelu(x_ptr, bias_ptr, out_ptr, n, columns, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = index < n
    x = tl.load(x_ptr + index, mask=mask)
    bias = tl.load(bias_ptr + index % columns, mask=mask)
    y = x + bias
    inner = 0.7978845608 * (y + 0.044715 * y * y * y)
    tl.store(out_ptr + index, y * tl.sigmoid(2.0 * inner), mask=mask)


class ModelNew(torch.nn.Module):
    def forward(self, x, bias):
        out = torch.empty_like(x)
        bias_gelu[(triton.cdiv(x.numel(), 1024),)](x, bias, out, x.numel(), x.shape[1], BLOCK=1024)
        return out
